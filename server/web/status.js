// The server's state, and what has happened to its ranks.

import { about } from "./api.js";
import { byId, empty, html, show, table } from "./dom.js";

// All but the last three are the server's own states.
const NOTICES = {
  loading: "The server is loading the model.",
  recovering: "The server is recovering: it is starting its ranks again.",
  unavailable: "The server cannot take requests.",
  stopping: "The server is stopping.",
  failed: "The server has failed.",
  overloaded: "The server is too busy to answer.",
  refused: "The server refuses this page. Reload it to give the API key.",
  gone: "The server is gone: it does not answer. This page keeps trying.",
};

// What to show when asking for the status gave `error`.
export function statusAfter(error) {
  const state = { 401: "refused", 403: "refused", 503: "overloaded" }[error.status] ?? "gone";
  return { state, reason: error.status ? error.message : "", missing_hosts: [] };
}

function showModels(models, chosen) {
  byId("repository").hidden = models.length < 2;
  const row = ({ name, version, state, reason }) => [
    name === chosen ? html("strong", {}, name) : html("a", { href: `?${about(name)}` }, name),
    version,
    state.toLowerCase() || "not loaded",
    reason,
  ];
  show(byId("models"), table([["Name"], ["Version"], ["State"], ["Reason", "prose"]], models.map(row)));
  for (const what of ["plan", "trace"]) byId(`${what}-link`).href = `api/v1/${what}?${about(chosen)}`;
}

export function showStatus({
  state,
  reason,
  model = "",
  missing_hosts: missing = [],
  events = [],
  models = [],
}) {
  showModels(models, model);
  document.body.dataset.state = state;
  document.title = [state !== "ready" && state, model, "stagepipe"].filter(Boolean).join(" · ");
  show(byId("model"), model);
  show(byId("state"), state);

  const lines = [
    NOTICES[state],
    reason,
    missing.length > 0 && `Missing hosts: ${missing.join(", ")}`,
  ];
  const notice = lines.filter(Boolean).join("\n");
  show(byId("notice"), notice);
  byId("notice").hidden = !notice;

  const rows = events.map(({ unix_seconds: time, kind, message }) => [
    new Date(time * 1000).toLocaleString(),
    kind.replaceAll("_", " "),
    message,
  ]);
  const columns = [["Time"], ["Kind"], ["Message", "prose"]];
  show(byId("events"), rows.length > 0 ? table(columns, rows.reverse()) : empty("None yet."));
}
