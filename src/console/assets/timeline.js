// Which server owned a run when, under what the run was doing.

import { fill, h } from "./dom.js";
import { clock, duration, short, words } from "./format.js";
import { shortId, toneOf } from "./widgets.js";

/** @typedef {{at: number, name: string}} Change */

const MOST_LANES = 12;

export function timeline() {
  const element = h("div", { class: "timeline" });
  /** @type {Change[]} */
  const statuses = [];
  /** @type {(Change & {generation: number})[]} */
  const claims = [];

  /** @param {import("./api.js").Run} run */
  function update(run) {
    const start = Date.parse(run.created_at);
    const latest = Math.max(start + 1, statuses.at(-1)?.at ?? 0, claims.at(-1)?.at ?? 0);
    const end = Math.max(latest, run.finished_at ? Date.parse(run.finished_at) : Date.now());
    /** @param {number} at */
    const percent = (at) => Math.max(0, ((at - start) / (end - start)) * 100);
    /**
     * @param {Change[]} changes Each lasts until the next.
     * @param {number} index
     * @param {string} tone
     * @param {string} label
     */
    const bar = (changes, index, tone, label) => {
      const [from, to] = [changes[index].at, changes[index + 1]?.at ?? end];
      const style = `left: ${percent(from)}%; width: ${percent(to) - percent(from)}%`;
      return h("i", { class: tone, style, title: `${label}: ${clock(from)}, for ${duration(to - from)}` });
    };

    const states = [{ at: start, name: "queued" }, ...statuses];
    const shown = states.filter(({ at }, index) => percent(states[index + 1]?.at ?? end) - percent(at) >= 2);
    const legend = [...new Set(shown.map(({ name }) => name))].map((name) => h("span", { class: toneOf(name) }, name));
    const lanes = claims.map(({ at, name, generation }, index) =>
      h(
        "li",
        {},
        h("span", {}, "Server ", shortId(name)),
        h("small", {}, name === run.owner && generation === run.generation ? "owner since " : "from ", clock(at)),
        h("div", { class: "lane" }, bar(claims, index, "owner", `Generation ${generation} on ${short(name)}`)),
      ),
    );
    const earlier = lanes.length - MOST_LANES;
    fill(
      element,
      h(
        "ol",
        {},
        h(
          "li",
          {},
          h("span", {}, "Status"),
          h("small", { class: "legend" }, legend),
          h("div", { class: "lane" }, states.map(({ name }, index) => bar(states, index, toneOf(name), words(name)))),
        ),
        earlier > 0 && h("li", { class: "muted" }, `${earlier} earlier, under Events`),
        lanes.slice(-MOST_LANES),
      ),
      h("div", { class: "axis" }, h("span", {}, clock(start)), h("span", {}, run.finished_at ? clock(end) : "now")),
    );
  }

  return {
    element,
    update,
    /** @param {import("./follow.js").RunEvent} event */
    add({ name, data }) {
      if (name === "status") statuses.push({ at: Date.parse(data.at), name: data.status });
      if (name === "owner") claims.push({ at: Date.parse(data.at), name: data.server, generation: data.generation });
    },
  };
}
