// The chat pane. What the model writes only ever becomes text nodes.

import { address } from "./api.js";
import { byId, html, show } from "./dom.js";

let messages = [];
let name = null;
let running = null; // The AbortController of the answer that is coming.

async function* chunksOf(reply) {
  const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
  let unread = "";
  for (let piece = await reader.read(); !piece.done; piece = await reader.read()) {
    const lines = (unread + piece.value).split("\n");
    unread = lines.pop();
    for (const line of lines) if (line.startsWith("data: {")) yield JSON.parse(line.slice(6));
  }
}

function addLine(kind, text = "") {
  const line = html("p", { class: kind }, text);
  byId("chat-log").append(line);
  line.scrollIntoView({ block: "nearest" });
  return line;
}

async function stream(asked, answer, signal) {
  const body = { model: name, messages: asked, stream: true, stream_options: { include_usage: true } };
  const options = { method: "POST", body: JSON.stringify(body), signal };
  const reply = await fetch(address("v1/chat/completions"), options);
  if (!reply.ok) {
    const { error } = await reply.json();
    throw new Error(error.message ?? error);
  }
  const began = performance.now();
  const [reasoning, content] = [addLine("reasoning"), addLine("assistant")];
  for await (const { error, choices, usage } of chunksOf(reply)) {
    if (error) throw new Error(error.message);
    const delta = choices[0]?.delta ?? {};
    reasoning.append(delta.reasoning_content ?? "");
    content.append(delta.content ?? "");
    answer.content += delta.content ?? "";
    byId("chat-log").scrollTop = byId("chat-log").scrollHeight;
    if (!usage) continue;
    const rate = ((usage.completion_tokens - 1) * 1000) / Math.max(performance.now() - began, 1);
    show(byId("chat-speed"), `${usage.completion_tokens} tokens, ${rate.toFixed(1)} a second`);
  }
}

async function send(event) {
  event.preventDefault();
  if (running) return running.abort();
  const text = byId("chat-text").value;
  if (!text.trim()) return;
  byId("chat-text").value = "";
  addLine("user", text);
  const history = messages;
  const question = { role: "user", content: text };
  const answer = { role: "assistant", content: "" };
  running = new AbortController();
  show(byId("chat-send"), "Stop");
  try {
    await stream([...history, question], answer, running.signal);
  } catch (error) {
    if (!running.signal.aborted) addLine("failure", error.message);
  }
  if (answer.content) history.push(question, answer);
  running = null;
  show(byId("chat-send"), "Send");
}

export function startChat() {
  byId("chat-form").addEventListener("submit", send);
  byId("chat-text").addEventListener("keydown", (event) => {
    if (event.key === "Enter" && !event.shiftKey && !event.isComposing && !running) send(event);
  });
  byId("chat-clear").addEventListener("click", () => {
    running?.abort();
    messages = [];
    show(byId("chat-log"));
    show(byId("chat-speed"));
  });
}

export function showChat(model) {
  name = model?.metadata.name;
  byId("chat").hidden = !model?.routes.includes("/v1/chat/completions");
}
