// Writes a shell command that sends the model a request. Touches neither the page nor the network.

// Past it, an input goes as binary zeros, so that the command stays short.
const MAX_LISTED_ELEMENTS = 16;
// Past it, the reply goes to a file and not to the terminal.
const MAX_PRINTED_BYTES = 4096;

// An empty string is its 4-byte length.
const ELEMENT_BYTES = {
  BOOL: 1,
  INT8: 1,
  UINT8: 1,
  INT16: 2,
  UINT16: 2,
  FP16: 2,
  BF16: 2,
  INT32: 4,
  UINT32: 4,
  FP32: 4,
  BYTES: 4,
  INT64: 8,
  UINT64: 8,
  FP64: 8,
};

// Printable ASCII with no quote or backtick: safe between single quotes, and as long as its bytes.
const json = (value) =>
  JSON.stringify(value).replace(
    /[^ -~]|['`]/g,
    (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );

function curl(url, hasKey, options) {
  return [
    `curl -sS${url.includes("[") ? " --globoff" : ""} '${url.replaceAll("'", "%27")}'`,
    ...(hasKey ? ['-H "Authorization: Bearer $STAGEPIPE_API_KEY"'] : []),
    ...options,
  ].join(" \\\n  ");
}

// The planned sizes are known to fit, and to agree with each other.
function sampleInput({ name, datatype, shape: declared }, plan) {
  const planned = plan.inputs.find((input) => input.name === name)?.shape;
  const shape = planned ?? declared.map((size) => (size < 0 ? 1 : size));
  const count = shape.reduce((product, size) => product * size, 1);
  if (count > MAX_LISTED_ELEMENTS) {
    return {
      name,
      datatype,
      shape,
      parameters: { binary_data_size: count * ELEMENT_BYTES[datatype] },
    };
  }
  const fixed = new Map(Object.entries(plan.fixed_inputs ?? {})).get(name);
  const number = Number(fixed ?? /mask/i.test(name));
  const element = { BOOL: number !== 0, BYTES: "text" }[datatype] ?? number;
  return { name, datatype, shape, data: Array(count).fill(element) };
}

// Null if an input is not a tensor of a type above.
export function inferCommand(modelUrl, { metadata, config, hasKey }, plan) {
  const needed = metadata.inputs.filter(({ datatype }) => datatype !== "OPTIONAL");
  if (!needed.every(({ datatype }) => datatype in ELEMENT_BYTES)) return null;

  const inputs = needed.map((input) => sampleInput(input, plan));
  const sequence = { sequence_id: "example", sequence_start: true, sequence_end: true };
  const parameters = config.sequence_batching ? `"parameters":${json(sequence)},\n  ` : "";
  const body = `{${parameters}"inputs":[\n${inputs.map((input) => `    ${json(input)}`).join(",\n")}]}`;
  const zeros = inputs.reduce((sum, input) => sum + (input.parameters?.binary_data_size ?? 0), 0);
  const replyBytes = plan.stages.findLast((stage) => stage.replica === 0).send_bytes;
  const output = replyBytes > MAX_PRINTED_BYTES ? ["-o reply.json"] : [];
  const url = `${modelUrl}/infer`;
  if (zeros === 0) return curl(url, hasKey, [...output, `-d '${body}'`]);
  const options = [
    `-H 'Inference-Header-Content-Length: ${body.length}' --data-binary @-`,
    ...output,
  ];
  const source = `{ printf %s '${body}'\n  head -c ${zeros} /dev/zero\n}`;
  return `${source} | ${curl(url, hasKey, options)}`;
}

export const generateCommand = (modelUrl, { hasKey }) =>
  curl(`${modelUrl}/generate`, hasKey, [`-d '${json({ input_ids: [1, 2, 3], max_tokens: 8 })}'`]);

const TEXT_BODIES = {
  "/v1/chat/completions": { messages: [{ role: "user", content: "Hello!" }], max_tokens: 32 },
  "/v1/completions": { prompt: "Once upon a time" },
  "/v1/embeddings": { input: "Hello!" },
  "/v1/rerank": { query: "A pet", documents: ["A stone", "A cat"] },
};

// A form has no escapes. A name that would need them is left out, as the only model's may be.
const modelField = (name) => (/^[\w./-]+$/.test(name) ? [`-F model=${name}`] : []);

export const textCommand = (route, url, { metadata, hasKey }) =>
  curl(
    url,
    hasKey,
    route in TEXT_BODIES
      ? [`-d '${json({ model: metadata.name, ...TEXT_BODIES[route] })}'`]
      : ["-F file=@speech.wav", ...modelField(metadata.name)],
  );
