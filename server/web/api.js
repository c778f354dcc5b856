// Reads from the server that served this page.

const PATIENCE_MS = 5000;

// Without any user and password that the address bar holds, which fetch would refuse.
export const address = (path) => new URL(path, location.origin + location.pathname).href;

export const modelPath = (name) => `v2/models/${encodeURIComponent(name)}`;

export const about = (name) => `model=${encodeURIComponent(name)}`;

const ask = (path, options) =>
  fetch(address(path), { cache: "no-store", signal: AbortSignal.timeout(PATIENCE_MS), ...options });

// Throws unless the reply is 200; the error has a `status` if there was a reply at all.
export async function getText(path) {
  const reply = await ask(path);
  const text = await reply.text();
  if (reply.ok) return text;
  throw Object.assign(new Error(`${reply.status} ${reply.statusText}`), { status: reply.status });
}

export const getJson = async (path) => JSON.parse(await getText(path));

export const needsKey = async () => (await ask("v2", { credentials: "omit" })).status === 401;
