// Each rank's memory against its estimate and its budget.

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

function meter(rank, scale) {
  const bar = (kind, size) => {
    const element = html("div", { class: kind });
    element.style.width = `${Math.min(100, (100 * size) / scale)}%`;
    return element;
  };
  return html(
    "div",
    { class: "meter" },
    bar("budget", rank.budget_bytes),
    bar("peak", rank.peak_rss_bytes),
    bar("good", rank.rss_bytes),
    bar("estimate", rank.estimated_bytes),
  );
}

export function showRanks(ranks, loads, rings) {
  if (!ranks) return show(byId("ranks"), empty("No report yet."));
  // All share one scale. A budget far above any use runs off its end, lest the rest be slivers.
  const used = Math.max(1, ...ranks.flatMap((rank) => [rank.peak_rss_bytes, rank.estimated_bytes]));
  const scale = Math.max(
    used,
    Math.min(3 * used, Math.max(...ranks.map((rank) => rank.budget_bytes))),
  );
  const row = (rank) => {
    const isOver = rank.budget_bytes > 0 && rank.peak_rss_bytes > rank.budget_bytes;
    const isBottleneck = rings.some(
      (ring) => ring.isMeasured && ring.bottleneck?.rank === rank.rank,
    );
    return [
      [rank.rank, isBottleneck && html("span", { class: "tag" }, "bottleneck")],
      rank.host,
      percent(loads.get(rank.rank)?.share),
      meter(rank, scale),
      bytes(rank.rss_bytes),
      html("td", { class: isOver ? "number over" : "number" }, bytes(rank.peak_rss_bytes)),
      bytes(rank.estimated_bytes),
      bytes(rank.budget_bytes),
      bytes(rank.sent_bytes),
    ];
  };
  show(byId("ranks"), table(COLUMNS, ranks.map(row)));
}
