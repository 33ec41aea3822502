// The tabs of a run's page that load when they are shown: tool calls, usage and the Runner's log.

import { get } from "./api.js";
import { h, list } from "./dom.js";
import { clock, cost, count, json } from "./format.js";
import { badge, empty, facts, fold, jsonBlock, table } from "./widgets.js";

/** @typedef {import("./api.js").Counts} Counts */

/** @type {Record<string, string>} */
const USAGE_STATES = {
  complete: "The agent has reported all of its usage.",
  partial: "The turn is under way or was cut short, so the agent may have used more.",
  unknown: "The agent has reported no usage, which does not mean that it used nothing.",
};

/** @param {string} run */
export function callsPanel(run) {
  /** @type {Map<string, unknown>} */
  const inputs = new Map();
  const element = h("div", { class: "entries" });
  /** @param {any} attempt */
  const render = ({ call, attempt, tool, state, started_at, result, is_error }) =>
    fold(
      [
        h("time", {}, clock(started_at)),
        h("b", {}, attempt > 1 ? `${tool}, attempt ${attempt}` : tool),
        h("span", { class: "gist" }, inputs.has(call) && json(inputs.get(call)).slice(0, 200)),
        badge(is_error ? "error" : state),
      ],
      () =>
        facts({
          Call: h("code", { class: "whole" }, call),
          Input: inputs.has(call) && jsonBlock(inputs.get(call)),
          Result: is_error != null && jsonBlock(result),
        }),
    );
  const show = list(element, (attempt) => (attempt ? render(attempt) : empty("None of your tools has been called.")));
  return {
    element,
    /** @param {import("./follow.js").RunEvent} event */
    add({ name, data }) {
      if (name === "tool_call") inputs.set(data.call, data.input);
    },
    async load() {
      const { attempts } = await get(`v1/runs/${run}/calls`);
      show(attempts.length ? attempts : [null]);
    },
  };
}

/** @param {string} run */
export function usagePanel(run) {
  const element = h("div", { class: "usage" });
  /** @param {Counts} counts */
  const cells = (counts) => [
    ...[counts.input_tokens, counts.output_tokens, counts.cache_read_tokens, counts.cache_write_tokens].map(count),
    cost(counts.cost_usd),
  ];
  /** @param {{total: Counts & {state: string}, receipts: (Counts & {at: string})[]}} usage */
  const render = ({ total, receipts }) => {
    const rows = [...receipts.map((receipt) => [clock(receipt.at), ...cells(receipt)]), ["Total", ...cells(total)]];
    const headings = ["Reported", "Input", "Output", "Cache read", "Cache write", "Cost"];
    return h("div", {}, receipts.length > 0 && table(headings, rows).element, empty(USAGE_STATES[total.state] ?? ""));
  };
  const show = list(element, render);
  return {
    element,
    /** @param {import("./api.js").Run} latest */
    async load(latest) {
      show([{ total: latest.usage, receipts: (await get(`v1/runs/${run}/usage`)).receipts }]);
    },
  };
}

/** @param {string} run */
export function runnerLogPanel(run) {
  const element = h("div", { hidden: true });
  const show = list(element, (/** @type {string[]} */ [text, otherwise]) =>
    text ? h("pre", { class: "log scrolls", tabindex: 0 }, text) : empty(otherwise),
  );
  return {
    element,
    load: () =>
      get(`v1/runs/${run}/runner-log`).then(
        ({ text }) => show([[text, "The Runner and its agent have written nothing."]]),
        (error) => show([["", error.message]]),
      ),
  };
}
