// Quantities as text. What is not known shows as a dash.

const orDash = (format) => (value) => (Number.isFinite(value) ? format(value) : "–");

export const number = orDash((value) =>
  (value >= 100 ? Math.round(value) : Number(value.toPrecision(3))).toLocaleString("en"),
);

export const percent = orDash((share) => `${Math.round(share * 100)}%`);

export const bytes = orDash((value) => {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(value, 1)) / 10));
  return `${number(value / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
});

export const duration = orDash((seconds) => {
  if (seconds === 0) return "0";
  if (seconds < 1e-3) return `${number(seconds * 1e6)} µs`;
  return seconds < 1 ? `${number(seconds * 1e3)} ms` : `${number(seconds)} s`;
});

export const countOf = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

// The least of 1, 2 or 5 times a power of ten that is no less than `value`.
export function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * ([1, 2, 5].find((factor) => factor * power >= value) ?? 10);
}
