// Values as people read them.

import { h } from "./dom.js";

/** @param {string} name Such as `needs_review`. */
export const words = (name) => name.charAt(0).toUpperCase() + name.slice(1).replaceAll("_", " ");

/** @param {string} id Its first digits are a time, and tell little apart. */
export const short = (id) => id.slice(-8);

/** @param {number | null} value Null is unknown, never zero. */
export const count = (value) => value?.toLocaleString() ?? "–";

/**
 * @param {number} number
 * @param {string} noun
 */
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

/** @param {number | null} usd */
export const cost = (usd) => (usd == null ? "–" : `$${usd.toLocaleString("en", { minimumFractionDigits: 2, maximumFractionDigits: 6 })}`);

/** @param {number} milliseconds */
export function duration(milliseconds) {
  const seconds = Math.max(0, Math.floor(milliseconds / 1000));
  const [minutes, hours, days] = [60, 3600, 86_400].map((unit) => Math.floor(seconds / unit));
  if (days) return `${days}d ${hours % 24}h`;
  if (hours) return `${hours}h ${minutes % 60}m`;
  return minutes ? `${minutes}m ${seconds % 60}s` : `${seconds}s`;
}

/**
 * @param {string} from
 * @param {string | null} to Null for a span that is still growing.
 */
export function span(from, to) {
  if (!to) return ticking(from, "since");
  const milliseconds = Date.parse(to) - Date.parse(from);
  return milliseconds < 1000 ? `${milliseconds}ms` : duration(milliseconds);
}

/** @type {Record<string, (elapsed: number) => string>} */
const TENSES = {
  since: duration,
  ago: (elapsed) => `${duration(elapsed).split(" ")[0]} ago`,
  until: (elapsed) => duration(-elapsed),
};

/**
 * A time that keeps itself up to date.
 *
 * @param {string} at
 * @param {"since" | "ago" | "until"} tense
 */
export function ticking(at, tense) {
  return tick(h("time", { datetime: at, title: new Date(at).toLocaleString(), "data-tense": tense }));
}

/** @param {HTMLTimeElement} time */
function tick(time) {
  const text = TENSES[time.dataset.tense ?? ""]?.(Date.now() - Date.parse(time.dateTime));
  if (text && text !== time.textContent) time.textContent = text;
  return time;
}

setInterval(() => document.querySelectorAll("time").forEach(tick), 1000);

/** @param {string | number} at */
export const clock = (at) => new Date(at).toLocaleTimeString([], { hourCycle: "h23" });

/**
 * What is invisible, or turns the text around, is spelled out: people approve what they see here.
 *
 * @param {unknown} value
 * @param {number} [indent]
 */
export function json(value, indent) {
  /** @param {string} unit */
  const escape = (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`;
  const text = JSON.stringify(value ?? null, null, indent);
  return text.replace(/\p{Cf}/gu, (hidden) => hidden.split("").map(escape).join(""));
}
