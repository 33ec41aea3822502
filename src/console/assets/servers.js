// The servers, whether a deploy is safe, and the last hour's checkpoints and takeovers.

import { get, send } from "./api.js";
import { fill, h, list, poll } from "./dom.js";
import { clock, count, plural, short, ticking, words } from "./format.js";
import { actionButton, badge, card, confirmButton, facts, shortId, table } from "./widgets.js";

/**
 * @typedef {object} Server
 * @property {string} id
 * @property {string} version
 * @property {string} address
 * @property {boolean} ready
 * @property {string} started_at
 * @property {string | null} lease_expires_at
 * @property {number} runs
 *
 * @typedef {{at: string, checkpoints: number, p50_ms: number | null, p99_ms: number | null, takeovers: number}} Minute
 */

/** @type {Record<string, string>} */
const VERDICTS = {
  ready: "A successor could take over every run.",
  blocked: "Some runs would not survive a deploy.",
  unknown: "Nothing blocks in the first 1,000 runs. For all of them: holdover readiness",
};

/** @param {import("./dom.js").Page} page */
export function serversPage(page) {
  const { element, body, row } = table(["State", "Server", "Version", "Runs", "Lease", "Up for", "Action"]);
  const showServers = list(body, (/** @type {Server & {last: boolean}} */ server) =>
    row([
      badge(server.ready ? "ready" : "draining"),
      [shortId(server.id), h("small", {}, server.address)],
      server.version,
      count(server.runs),
      server.lease_expires_at ? [ticking(server.lease_expires_at, "until"), " left"] : h("span", { class: "muted" }, "Idle"),
      ticking(server.started_at, "since"),
      drainButton(server, () => refresh()),
    ]),
  );
  const refresh = poll(page, 3000, async () => {
    /** @type {{servers: Server[]}} */
    const { servers } = await get("v1/admin/servers");
    const last = servers.filter((server) => server.ready).length === 1;
    showServers(servers.map((server) => ({ ...server, last })));
  });

  const [safety, latency, takeovers, missing] = [h("div"), h("div"), h("div"), h("p", { class: "muted" })];
  const showSafety = list(safety, readiness);
  poll(page, 15_000, async () => showSafety([{ ...(await get("v1/admin/readiness", { retained: "false" })), observed_at: null }]));
  poll(page, 5000, async () => {
    /** @type {{minutes: Minute[], unreachable: string[]}} */
    const { minutes, unreachable } = await get("v1/admin/activity");
    fill(latency, latencyChart(minutes));
    fill(takeovers, takeoverChart(minutes));
    const but = unreachable.length ? `, but for ${unreachable.map(short).join(", ")}, which did not answer` : "";
    fill(missing, `The charts are of the servers that are up${but}.`);
  });

  return [
    h("div", { class: "heading" }, h("h1", {}, "Servers")),
    h("div", { class: "card flush servers" }, element),
    h("div", { class: "tiles" }, card("Is a deploy safe?", safety), card("Checkpoint latency", latency), card("Takeovers", takeovers)),
    missing,
  ];
}

/**
 * @param {Server & {last: boolean}} server
 * @param {() => void} refresh
 */
function drainButton({ id, ready, last }, refresh) {
  const act = () => send(ready ? "POST" : "DELETE", `v1/admin/servers/${id}/drain`).then(refresh);
  if (!ready) return actionButton({ label: "Resume", act });
  const consequence = last
    ? "No other server is ready. Runs will wait for one, and a load balancer will stop bringing you here."
    : `Server ${short(id)} hands its runs to the others, and takes no more until it is resumed.`;
  return confirmButton({ label: "Drain", act, danger: last }, consequence);
}

/** @param {any} report */
function readiness({ verdict, active, unsupported, obligations }) {
  /** @param {Record<string, number>} counts */
  const named = (counts) => Object.fromEntries(Object.entries(counts).map(([name, number]) => [words(name), count(number)]));
  const obstacles = named({ ...active.reasons, ...(unsupported.active && { need_a_newer_release: unsupported.active }) });
  return h(
    "div",
    { class: "stack tally" },
    h("div", { class: "row" }, badge(verdict), VERDICTS[verdict]),
    verdict === "blocked" && h("div", { class: "bad" }, facts(obstacles)),
    facts({ Recoverable: `${count(active.recoverable)} of ${count(active.inspected)}`, ...named(obligations) }),
  );
}

/** @param {number | null} value */
const milliseconds = (value) => (value == null ? "–" : `${Number(value.toPrecision(2)).toLocaleString()} ms`);

/** @param {Minute[]} minutes */
function latencyChart(minutes) {
  const latest = minutes.findLast((minute) => minute.checkpoints > 0);
  /** @param {Minute} minute */
  const describe = ({ p50_ms, p99_ms }) => `median ${milliseconds(p50_ms)}, 99th percentile ${milliseconds(p99_ms)}`;
  const figure = latest
    ? [h("b", {}, milliseconds(latest.p50_ms)), " median ", h("b", { class: "faint" }, milliseconds(latest.p99_ms)), ` p99 at ${clock(latest.at).slice(0, 5)}`]
    : ["No checkpoint in the last hour"];
  const label = (/** @type {Minute} */ minute) => `${plural(minute.checkpoints, "checkpoint")}, ${describe(minute)}`;
  return chart(figure, minutes, (minute) => [minute.p99_ms ?? 0, minute.p50_ms ?? 0], label, milliseconds);
}

/** @param {Minute[]} minutes */
function takeoverChart(minutes) {
  const total = minutes.reduce((sum, minute) => sum + minute.takeovers, 0);
  const figure = [h("b", {}, count(total)), " in the last hour"];
  return chart(figure, minutes, (minute) => [minute.takeovers], (minute) => plural(minute.takeovers, "takeover"), count);
}

/**
 * @param {import("./dom.js").Child[]} figure
 * @param {Minute[]} minutes
 * @param {(minute: Minute) => number[]} values Its bars, from the back to the front.
 * @param {(minute: Minute) => string} label
 * @param {(value: number) => string} unit
 */
function chart(figure, minutes, values, label, unit) {
  const highest = Math.max(1, ...minutes.flatMap(values));
  const magnitude = 10 ** Math.floor(Math.log10(highest));
  const top = Math.ceil(highest / magnitude) * magnitude;
  const columns = minutes.map((minute) => {
    const bars = values(minute).map((value) => value > 0 && h("i", { style: `height: ${(value / top) * 100}%` }));
    return h("div", { title: `${clock(minute.at)}: ${label(minute)}` }, bars);
  });
  return [
    h("p", { class: "figure" }, figure),
    h("div", { class: "axis" }, unit(top)),
    h("div", { class: "chart", role: "img", "aria-label": "One bar for each minute of the last hour" }, columns),
    h("div", { class: "axis" }, h("span", {}, "1h ago"), h("span", {}, "now")),
  ];
}
