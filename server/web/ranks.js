// Each rank's memory against its estimate and its budget: its host's, and then its device's.

import { byId, empty, html, show, table } from "./dom.js";
import { bytes, percent } from "./format.js";

const COLUMNS = [
  ["Rank"],
  ["Host"],
  ["Busy", "number"],
  ["Memory", "bar"],
  ["Resident", "number"],
  ["Peak", "number"],
  ["Estimate", "number"],
  ["Budget", "number"],
  ["Sent", "number"],
];

const onHost = (rank) => ({
  good: rank.rss_bytes,
  peak: rank.peak_rss_bytes,
  estimate: rank.estimated_bytes,
  budget: rank.budget_bytes,
});

const onDevice = (rank) => ({
  good: rank.device_bytes,
  peak: rank.device_peak_bytes,
  estimate: rank.device_estimated_bytes,
  budget: rank.device_budget_bytes,
});

function memoryCells(memory, scale) {
  const bar = (kind) => {
    const element = html("div", { class: kind });
    element.style.width = `${Math.min(100, (100 * memory[kind]) / scale)}%`;
    return element;
  };
  const isOver = memory.budget > 0 && memory.peak > memory.budget;
  return [
    html("div", { class: "meter" }, ["budget", "peak", "good", "estimate"].map(bar)),
    bytes(memory.good),
    html("td", { class: isOver ? "number over" : "number" }, bytes(memory.peak)),
    bytes(memory.estimate),
    bytes(memory.budget),
  ];
}

// Columns that only some plans have.
function furtherColumns(plan, loads) {
  const cut = ({ rank, mean_cut: now }) => {
    const { earliest_cut: earliest, latest_cut: latest } = plan.stages[rank] ?? {};
    return latest > earliest ? `${Math.round(now)} (${earliest} to ${latest})` : "";
  };
  const wait = ({ rank }) => percent(loads.get(rank)?.waitShare);
  return [
    plan?.tensor_parallel > 1 && ["Group wait", wait],
    plan?.stages.some((stage) => stage.latest_cut > stage.earliest_cut) && ["Cut at node", cut],
  ].filter(Boolean);
}

export function showRanks(ranks, loads, rings, plan) {
  if (!ranks) return show(byId("ranks"), empty("No report yet."));
  // All share one scale. A budget far above any use runs off its end, lest the rest be slivers.
  const all = [...ranks.map(onHost), ...ranks.map(onDevice)];
  const used = Math.max(1, ...all.flatMap((memory) => [memory.peak, memory.estimate]));
  const scale = Math.max(used, Math.min(3 * used, Math.max(...all.map((each) => each.budget))));
  const further = furtherColumns(plan, loads);
  const rows = (rank) => {
    const isBottleneck = rings.some(
      (ring) => ring.isMeasured && ring.bottleneck?.rank === rank.rank,
    );
    const host = [
      [rank.rank, isBottleneck && html("span", { class: "tag" }, "bottleneck")],
      rank.host,
      percent(loads.get(rank.rank)?.share),
      ...memoryCells(onHost(rank), scale),
      bytes(rank.sent_bytes),
      ...further.map(([, cell]) => cell(rank)),
    ];
    const device = ["", rank.device_name, "", ...memoryCells(onDevice(rank), scale), ""];
    return rank.device_budget_bytes > 0 ? [host, device] : [host];
  };
  const columns = [...COLUMNS, ...further.map(([title]) => [title, "number"])];
  show(byId("ranks"), table(columns, ranks.flatMap(rows)));
}
