// Turns the server's cumulative counters into rates over time. Times are in seconds.

export const KEPT_SECONDS = 300;
const WINDOW_SECONDS = 5;

const unescaped = (text) => text.replace(/\\(.)/g, (_, letter) => (letter === "n" ? "\n" : letter));

// One model's samples in Prometheus text, by name: those of its highest version, which come last.
function parseMetrics(text, model) {
  const samples = new Map();
  for (const [, name, labels, value] of text.matchAll(/^(\w+)(?:\{([^\n]*)\})? (\S+)$/gm)) {
    const pairs = [...(labels ?? "").matchAll(/(\w+)="((?:[^"\\]|\\.)*)"/g)];
    const named = Object.fromEntries(pairs.map(([, key, each]) => [key, unescaped(each)]));
    if (named.model !== model) continue;
    if (samples.get(name)?.[0].labels.version !== named.version) samples.set(name, []);
    samples.get(name).push({ labels: named, value: Number(value) });
  }
  return samples;
}

function readCounters(text, model) {
  const samples = parseMetrics(text, model);
  const total = (name) => (samples.get(name) ?? []).reduce((sum, { value }) => sum + value, 0);
  const buckets = samples.get("stagepipe_request_duration_seconds_bucket") ?? [];
  const firsts = samples.get("stagepipe_first_token_seconds_count");
  return {
    answered: total("nv_inference_request_success"),
    failed: total("nv_inference_request_failure"),
    waiting: total("nv_inference_pending_request_count"),
    seconds: total("stagepipe_request_duration_seconds_sum"),
    tokens: total("stagepipe_generated_tokens_total"),
    generation: firsts && {
      firsts: firsts[0].value,
      firstSeconds: total("stagepipe_first_token_seconds_sum"),
      running: total("stagepipe_generations_running"),
      cacheShare: total("stagepipe_cache_used_tokens") / total("stagepipe_cache_tokens"),
      guessed: total("stagepipe_guessed_tokens_total"),
      accepted: total("stagepipe_accepted_tokens_total"),
      hitShare: total("stagepipe_prefix_hit_tokens_total") / total("stagepipe_prompt_tokens_total"),
    },
    bounds: buckets.map(({ labels }) => Number(labels.le.replace("Inf", "Infinity"))),
    counts: buckets.map(({ value }) => value),
  };
}

// As Prometheus's histogram_quantile: linear within a bucket. NaN if nothing was counted.
function quantile(share, bounds, counts) {
  const wanted = share * counts.at(-1);
  if (!(wanted > 0)) return NaN;
  const index = counts.findIndex((count) => count >= wanted);
  const [low, below] = [bounds[index - 1] ?? 0, counts[index - 1] ?? 0];
  if (bounds[index] === Infinity) return low;
  return low + ((bounds[index] - low) * (wanted - below)) / (counts[index] - below);
}

// Of those that came between the two, or else of all so far.
function meanFirstToken(now, then) {
  if (!now) return NaN;
  const since = now.firsts > then?.firsts ? then : { firsts: 0, firstSeconds: 0 };
  return (now.firstSeconds - since.firstSeconds) / (now.firsts - since.firsts);
}

// Adds `sample` to `window`, and returns the one to compare it with: itself, if it is the first.
function slide(window, sample) {
  window.push(sample);
  while (window.length > 2 && sample.time - window[1].time >= WINDOW_SECONDS) window.shift();
  return window[0];
}

export class History {
  points = [];
  #counters = [];
  #reports = [];

  // Rates never span this moment, as counters may start again after it.
  interrupt(time) {
    this.#counters = [];
    this.#reports = [];
    if (this.points.at(-1)?.counters) this.points.push({ time });
  }

  addMetrics(time, text, model) {
    const now = { time, ...readCounters(text, model) };
    if (now.answered < this.#counters.at(-1)?.answered) this.interrupt(time);
    const then = slide(this.#counters, now);
    const counts = now.counts.map((count, index) => count - then.counts[index]);
    this.points = this.points.filter((point) => time - point.time <= KEPT_SECONDS);
    this.points.push({
      time,
      counters: now,
      answered: (now.answered - then.answered) / (time - then.time),
      failed: (now.failed - then.failed) / (time - then.time),
      tokens: (now.tokens - then.tokens) / (time - then.time),
      mean: (now.seconds - then.seconds) / counts.at(-1),
      firstToken: meanFirstToken(now.generation, then.generation),
      tail: quantile(0.99, now.bounds, counts),
    });
  }

  // By rank: the `share` of late that it computed for, with the `waitShare` for its group; and its
  // `seconds` for each microbatch. When it has had none of late, those are over its whole life; NaN
  // if it never had any.
  addReport(time, ranks) {
    const pids = ranks.map((rank) => rank.pid).join();
    if (pids !== this.#reports.at(-1)?.pids) this.#reports = [];
    const then = slide(this.#reports, { time, pids, ranks });
    const loadOf = (rank, before) => {
      const busy = rank.busy_seconds - before.busy_seconds;
      const count = rank.microbatches - before.microbatches;
      return {
        share: Math.min(1, busy / (time - then.time)),
        waitShare: (rank.group_wait_seconds - before.group_wait_seconds) / (time - then.time),
        seconds: count > 0 ? busy / count : rank.busy_seconds / rank.microbatches,
      };
    };
    return new Map(ranks.map((rank, index) => [rank.rank, loadOf(rank, then.ranks[index])]));
  }
}
