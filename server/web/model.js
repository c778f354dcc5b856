// The model's inputs and outputs, and a request to copy.

import { address, getJson, modelPath, needsKey } from "./api.js";
import { generateCommand, inferCommand, textCommand } from "./curl.js";
import { byId, empty, show, table } from "./dom.js";

export async function getModel(name) {
  const [metadata, config, entry, hasKey] = await Promise.all([
    getJson(modelPath(name)),
    getJson(`${modelPath(name)}/config`),
    getJson(`v1/models/${encodeURIComponent(name)}`),
    needsKey(),
  ]);
  return { metadata, config, routes: entry.routes, hasKey };
}

export function showModel(model, plan) {
  if (!model || !plan) return show(byId("tensors"), empty("Not known yet."));
  const { name, inputs, outputs } = model.metadata;
  const row = (side) => (tensor) => [
    side,
    tensor.name,
    tensor.datatype,
    `[${tensor.shape.map((size) => (size < 0 ? "?" : size)).join(", ")}]`,
  ];
  const columns = [[""], ["Name", "code prose"], ["Datatype", "code"], ["Shape", "code"]];
  show(
    byId("tensors"),
    table(columns, [...inputs.map(row("input")), ...outputs.map(row("output"))]),
  );

  const write = plan.decoding ? generateCommand : inferCommand;
  const [route] = model.routes;
  const command = route
    ? textCommand(route, address(route.slice(1)), model)
    : write(address(modelPath(name)), model, plan);
  show(
    byId("request"),
    command ?? "There is no example: an input is not a tensor of a common type.",
  );
  byId("copy").hidden = !command;
}

export async function copyRequest() {
  try {
    await navigator.clipboard.writeText(byId("request").textContent);
  } catch {
    // Over plain HTTP, only a page from loopback has navigator.clipboard.
    getSelection().selectAllChildren(byId("request"));
    if (!document.execCommand("copy")) return;
  }
  show(byId("copy"), "Copied");
  setTimeout(() => show(byId("copy"), "Copy"), 1500);
}
