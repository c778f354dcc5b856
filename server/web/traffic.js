// Throughput and latency: the latest figures, and charts of them over time.

import { byId, html, show, svg } from "./dom.js";
import { duration, number, percent, roundUp } from "./format.js";
import { KEPT_SECONDS } from "./history.js";

const [HEIGHT, LEFT, RIGHT, TOP, BOTTOM] = [162, 56, 14, 8, 30];

// The stretches of `points` in which `key` is known.
function stretches(points, key) {
  const all = [[]];
  for (const point of points) {
    if (Number.isFinite(point[key])) all.at(-1).push(point);
    else all.push([]);
  }
  return all.filter((stretch) => stretch.length > 0);
}

// `series` gives a colour class for each key of a point that is to be drawn.
function chart(parent, points, series, format) {
  const width = parent.clientWidth;
  const now = points.at(-1)?.time ?? 0;
  const span = [60, 120].find((each) => each >= now - (points[0]?.time ?? 0)) ?? KEPT_SECONDS;
  const values = points.flatMap((point) => Object.keys(series).map((key) => point[key] || 0));
  const step = roundUp((Math.max(0, ...values) || 1) / 4);
  const steps = Math.ceil((Math.max(0, ...values) || 1) / step);
  const x = (time) => width - RIGHT - ((now - time) / span) * (width - LEFT - RIGHT);
  const y = (value) => HEIGHT - BOTTOM - (value / (step * steps)) * (HEIGHT - BOTTOM - TOP);

  const levels = Array.from({ length: steps + 1 }, (_, index) => index * step).map((value) => [
    svg("line", { class: "grid", x1: LEFT, x2: width - RIGHT, y1: y(value), y2: y(value) }),
    svg("text", { x: LEFT - 8, y: y(value), "text-anchor": "end" }, format(value)),
  ]);
  const times = [0, 1, 2, 3, 4]
    .map((quarter) => (quarter * span) / 4)
    .map((ago) =>
      svg(
        "text",
        { x: x(now - ago), y: HEIGHT - 17, "text-anchor": "middle" },
        ago ? `−${ago} s` : "now",
      ),
    );
  const lines = Object.entries(series).map(([key, colour]) =>
    stretches(points, key).map((stretch) => {
      const path = `M${stretch.map((point) => `${x(point.time)},${y(point[key])}`).join("L")}h0`;
      const area = `${path}V${y(0)}H${x(stretch[0].time)}Z`;
      return [
        colour === "good" && svg("path", { class: `area ${colour}`, d: area }),
        svg("path", { class: `series ${colour}`, d: path }),
      ];
    }),
  );
  show(
    parent,
    svg(
      "svg",
      { width, height: HEIGHT, role: "img", "aria-label": parent.id },
      levels,
      times,
      lines,
    ),
  );
}

export function showTraffic(points) {
  const latest = points.at(-1) ?? {};
  const counters = points.findLast((point) => point.counters)?.counters ?? {};
  const figure = (name, text) => html("div", {}, html("dt", {}, name), html("dd", {}, text));
  show(
    byId("figures"),
    figure("Requests a second", number(latest.answered)),
    counters.generation && [
      figure("Tokens a second", number(latest.tokens)),
      figure("First token", duration(latest.firstToken)),
      figure("Cache in use", percent(counters.generation.cacheShare)),
      figure("Prefix hits", percent(counters.generation.hitShare)),
      counters.generation.guessed > 0 &&
        figure("Guesses accepted", percent(counters.generation.accepted / counters.generation.guessed)),
      figure("Generating", number(counters.generation.running)),
    ],
    figure("Mean latency", duration(latest.mean)),
    figure("99th percentile", duration(latest.tail)),
    figure("Waiting", number(counters.waiting)),
    figure("Answered", number(counters.answered)),
    figure("Failed", number(counters.failed)),
  );
  const failures = points.some((point) => point.failed > 0) ? { failed: "bad" } : {};
  chart(byId("throughput"), points, { ...failures, answered: "good" }, number);
  chart(byId("latency"), points, { tail: "tail", mean: "good" }, duration);
}
