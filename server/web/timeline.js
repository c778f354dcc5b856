// The latest microbatches, from the trace: a lane for the coordinator and one for each rank.

import { byId, empty, show, svg } from "./dom.js";
import { countOf, duration, roundUp } from "./format.js";

const [LEFT, RIGHT, BOTTOM, HUES] = [84, 24, 20, 6];

// From the back to the front, with each kind's share of a lane's height.
const KINDS = { queue: 0.36, transfer: 0.1, compute: 0.74 };

const laneName = (rank) => (rank < 0 ? "coordinator" : `rank ${rank}`);

function describe({ name, dur, args }) {
  const request = args.request ? `\nrequest ${args.request}` : "";
  const rows = [
    countOf(args.rows, "row"),
    args.failed && "failed",
    args.skipped && "skipped",
    args.guesses && `${args.guesses} guessed`,
    args.right_guesses && `${args.right_guesses} accepted`,
    args.group_wait_us && `waited ${duration(args.group_wait_us / 1e6)} for its group`,
    args.cut && `cut at node ${args.cut}`,
  ]
    .filter(Boolean)
    .join(", ");
  return `${name} on ${laneName(args.rank)}: ${duration(dur / 1e6)}
microbatch ${args.correlation_id}, ${rows}${request}`;
}

export function showTimeline(trace) {
  const parent = byId("timeline");
  if (parent.querySelector("svg:hover")) return;
  const slices = (trace?.traceEvents ?? []).filter((event) => event.ph === "X");
  if (slices.length === 0) return show(parent, empty("No microbatch has run yet."));

  const ranks = [...new Set(slices.map(({ args }) => args.rank))].sort((one, other) => one - other);
  const ids = [...new Set(slices.map(({ args }) => args.correlation_id))];
  const lane = ranks.length > 12 ? 14 : 26;
  const [width, height] = [parent.clientWidth, ranks.length * lane];
  // From the first dispatch: a long wait before it would squeeze all the work into a corner.
  const begin = slices.reduce(
    (least, { cat, ts }) => (cat === "queue" ? least : Math.min(least, ts)),
    Infinity,
  );
  const span = slices.reduce((most, { ts, dur }) => Math.max(most, ts + dur - begin), 1);
  const x = (time) => LEFT + (Math.max(0, time - begin) / span) * (width - LEFT - RIGHT);
  const middle = (rank) => (ranks.indexOf(rank) + 0.5) * lane;

  const step = roundUp(span / Math.max(2, width / 130));
  const ticks = Array.from({ length: Math.floor(span / step) + 1 }, (_, index) => {
    const at = x(begin + index * step);
    return [
      svg("line", { class: "grid", x1: at, x2: at, y2: height }),
      svg(
        "text",
        { x: at, y: height + 11, "text-anchor": "middle" },
        duration((index * step) / 1e6),
      ),
    ];
  });
  const names = ranks.map((rank) => svg("text", { y: middle(rank) }, laneName(rank)));
  const draw = (slice) => {
    const { cat, ts, dur, args } = slice;
    const colour = args.failed ? "failed" : `hue${ids.indexOf(args.correlation_id) % HUES}`;
    const box = {
      x: x(ts),
      y: middle(args.rank) - (lane * KINDS[cat]) / 2,
      width: Math.max(x(ts + dur) - x(ts) - 0.5, cat === "compute" ? 1.5 : 0),
      height: lane * KINDS[cat],
    };
    return svg(
      "rect",
      { class: `slice ${cat} ${colour}`, rx: 2, ...box },
      svg("title", {}, describe(slice)),
    );
  };
  const layers = Object.keys(KINDS).map((kind) =>
    slices.filter(({ cat }) => cat === kind).map(draw),
  );
  show(parent, svg("svg", { width, height: height + BOTTOM }, ticks, names, layers));
}
