// Each replica's stages as a ring, clockwise from the coordinator.

import { byId, empty, html, show, svg } from "./dom.js";
import { bytes, countOf, duration, percent } from "./format.js";

// A ring's bottleneck is its slowest stage: as measured, or as planned until all have had work.
export function findRings(plan, loads) {
  const replicas = [...new Set(plan.stages.map((stage) => stage.replica))];
  return replicas
    .filter((replica) => replica >= 0)
    .map((replica) => {
      const members = plan.stages.filter((stage) => stage.replica === replica && !stage.member);
      const isMeasured = members.every((stage) => loads.get(stage.rank)?.seconds >= 0);
      const stages = members.map((stage) => ({
        ...stage,
        ranks: plan.tensor_parallel > 1 ? `${stage.rank}–${stage.rank + plan.tensor_parallel - 1}` : stage.rank,
        share: loads.get(stage.rank)?.share,
        seconds: isMeasured ? loads.get(stage.rank).seconds : stage.estimated_seconds,
      }));
      const slowest = stages.reduce((one, other) => (other.seconds > one.seconds ? other : one));
      return { replica, stages, isMeasured, bottleneck: stages.length > 1 ? slowest : null };
    });
}

function label(x, y, size, kind, text) {
  const element = svg("text", { x, y, class: kind }, text);
  element.style.fontSize = `${size}px`;
  return element;
}

const contents = (stage) => (stage.node_count ? countOf(stage.node_count, "node") : "relays");

function drawStage(stage, isBottleneck, [x, y], radius) {
  const circle = { r: radius, "stroke-width": radius / 5, transform: "rotate(-90)" };
  const size = Math.min(1.05 * radius, 0.75 * radius + 4);
  const gauge = svg("circle", {
    ...circle,
    class: "gauge",
    pathLength: 1,
    "stroke-dasharray": `${stage.share || 0} 1`,
  });
  return svg(
    "g",
    {
      class: isBottleneck ? "stage bottleneck" : "stage",
      "data-rank": stage.rank,
      transform: `translate(${x} ${y})`,
    },
    svg("title", {}, [
      `rank ${stage.ranks}: ${contents(stage)}, ${bytes(stage.weight_bytes)} of weights`,
      stage.node_count ? `\nfrom ${stage.first_node} to ${stage.last_node}` : "",
      `\nsends ${bytes(stage.send_bytes)}; busy ${percent(stage.share)}`,
    ]),
    svg("circle", { ...circle, class: "disc" }),
    gauge,
    label(0, 0, stage.ranks === stage.rank ? size : 0.7 * size, "strong", stage.ranks),
  );
}

// `zoom` enlarges the marks of a ring that is shown small.
function drawRing({ stages, isMeasured, bottleneck }, zoom) {
  const places = stages.length + 1;
  const hasLabels = zoom === 1 && stages.length <= 8;
  const radius = Math.min(9 + 15 * zoom, 1 / (places / 420 + 1 / 130));
  const orbit = hasLabels ? 118 : 154 - radius;
  const angle = (place) => (2 * Math.PI * place) / places;
  const at = (place, across = orbit, down = across) => [
    across * Math.sin(angle(place)),
    -down * Math.cos(angle(place)),
  ];

  const arrows = Array.from({ length: places }, (_, place) =>
    svg("path", {
      class: "arrow",
      d: "M-4,-4L5,0L-4,4Z",
      transform: `rotate(${(360 * (place + 0.5)) / places})
        translate(0 ${-orbit}) scale(${radius / 24})`,
    }),
  );
  const labels =
    hasLabels &&
    stages.map((stage, index) => {
      const [x, y] = at(index + 1, orbit + 74, orbit + 54);
      return [
        label(x, y - 8, 13, "strong", duration(stage.seconds)),
        label(x, y + 8, 12, "", contents(stage)),
      ];
    });
  const verdict =
    bottleneck &&
    (zoom === 1
      ? [
          label(0, -22, 12, "", isMeasured ? "measured bottleneck" : "planned bottleneck"),
          label(0, 0, 20, "verdict", `rank ${bottleneck.rank}`),
          label(0, 22, 12, "", `${duration(bottleneck.seconds)} a microbatch`),
        ]
      : [
          label(0, -8 * zoom, 12 * zoom, "verdict", `rank ${bottleneck.rank}`),
          label(0, 8 * zoom, 11 * zoom, "", duration(bottleneck.seconds)),
        ]);
  const side = radius * 0.8;
  const lowest = Math.max(orbit, ...stages.map((_, index) => at(index + 1, 0, orbit + 54)[1] + 14));
  const bareBox = zoom === 1 ? "-220 -162 440 324" : "-165 -165 330 330";
  return svg(
    "svg",
    { viewBox: hasLabels ? `-235 -155 470 ${lowest + 163}` : bareBox },
    svg("circle", { class: "orbit", r: orbit }),
    arrows,
    svg(
      "rect",
      {
        class: "coordinator",
        x: -side / 2,
        y: -orbit - side / 2,
        width: side,
        height: side,
        rx: side / 4,
      },
      svg("title", {}, "coordinator"),
    ),
    zoom === 1 && label(0, hasLabels ? -orbit - 22 : -orbit + radius + 10, 12, "", "coordinator"),
    stages.map((stage, index) => drawStage(stage, stage === bottleneck, at(index + 1), radius)),
    labels,
    verdict,
  );
}

export function showRings(plan, rings) {
  if (!plan) return show(byId("rings"), empty("No plan yet."));
  const [size, zoom] =
    rings.length === 1 ? ["", 1] : rings.length <= 6 ? ["half", 1.6] : ["quarter", 2.2];
  const idle = plan.stages.filter((stage) => stage.replica < 0).map((stage) => stage.rank);
  const caption = (ring) =>
    html("figcaption", {}, `replica ${ring.replica}${ring.isMeasured ? "" : ", as planned"}`);
  show(
    byId("rings"),
    rings.map((ring) =>
      html("figure", { class: size }, drawRing(ring, zoom), size && caption(ring)),
    ),
    idle.length > 0 && html("p", {}, `Idle ranks: ${idle.join(", ")}`),
  );
}
