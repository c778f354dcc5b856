// Asks the server for everything once a second, and shows it. What does not come stays as it was.

import { about, getJson, getText } from "./api.js";
import { showChat, startChat } from "./chat.js";
import { byId } from "./dom.js";
import { History } from "./history.js";
import { copyRequest, getModel, showModel } from "./model.js";
import { showRanks } from "./ranks.js";
import { findRings, showRings } from "./rings.js";
import { showStatus, statusAfter } from "./status.js";
import { showTimeline } from "./timeline.js";
import { showTraffic } from "./traffic.js";

const PERIOD_MS = 1000;
const MIN_MICROBATCHES = 20;
const CHOSEN = new URLSearchParams(location.search).get("model") ?? "";

const past = new History();
const known = { loads: new Map() };
const now = () => performance.now() / 1000;

function draw() {
  const rings = known.plan ? findRings(known.plan, known.loads) : [];
  showTraffic(past.points);
  showRings(known.plan, rings);
  showRanks(known.ranks, known.loads, rings, known.plan);
  showTimeline(known.trace);
  showModel(known.model, known.plan);
  showChat(known.model);
}

function readDetails({ model, rank_count: ranks, events }) {
  // A new plan, or another server at this address, comes with a new event.
  const epoch = events.at(-1)?.unix_seconds;
  const which = about(model);
  const readers = [
    async () => {
      if (known.plan && known.epoch === epoch) return;
      [known.plan, known.model] = await Promise.all([getJson(`api/v1/plan?${which}`), getModel(model)]);
      known.epoch = epoch;
    },
    async () => (known.trace = await getJson(`api/v1/trace?${which}&last=${MIN_MICROBATCHES + ranks}`)),
    async () => {
      const text = await getText("metrics");
      past.addMetrics(now(), text, model);
    },
    async () => {
      known.ranks = (await getJson(`api/v1/memory?${which}`)).ranks;
      known.loads = past.addReport(now(), known.ranks);
    },
  ];
  return Promise.allSettled(readers.map((read) => read()));
}

async function refresh() {
  known.status = await getJson(`api/v1/status?${about(CHOSEN)}`).catch((error) => ({
    ...known.status,
    ...statusAfter(error),
  }));
  showStatus(known.status);
  if (known.status.state === "ready") {
    await readDetails(known.status);
  } else {
    past.interrupt(now());
  }
  draw();
}

function keepRefreshing() {
  refresh().finally(() => setTimeout(keepRefreshing, PERIOD_MS));
}

byId("copy").addEventListener("click", copyRequest);
startChat();
addEventListener("resize", draw);
draw();
keepRefreshing();
