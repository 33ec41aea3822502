// One run's page.

import { events, get, isOperator } from "./api.js";
import { composer, conversation } from "./conversation.js";
import { decisionForm } from "./decisions.js";
import { fill, h, list, poll, visible } from "./dom.js";
import { cost, count, span, ticking } from "./format.js";
import { inspector } from "./inspector.js";
import { reasonInFull, stopButton } from "./reason.js";
import { callsPanel, runnerLogPanel, usagePanel } from "./panels.js";
import { runsLink, titleOf } from "./runs.js";
import { timeline } from "./timeline.js";
import { badge, card, facts, fold, jsonBlock, shortId } from "./widgets.js";

/** @typedef {import("./api.js").Run} Run */
/** @typedef {import("./follow.js").RunEvent} RunEvent */

/** After these events the run itself reads differently. */
const CHANGES = ["status", "owner", "tool_call", "tool_result", "decision", "answer", "withdrawn", "usage", "end"];

/**
 * @param {import("./dom.js").Page} page
 * @param {string} id
 */
export function runPage(page, id) {
  const [heading, state, asked, details, siblings] = [h("div"), h("div"), h("div", { class: "stack" }), h("div"), h("ol")];
  const [talk, box, owners, log] = [conversation(), composer(), timeline(), inspector()];
  const [calls, usage, stderr] = [callsPanel(id), usagePanel(id), runnerLogPanel(id)];
  const panels = tabs({
    Output: h("div", {}, talk.element, box.element),
    "Tool calls": calls.element,
    Usage: usage.element,
    Events: log.element,
    ...(isOperator() && { "Runner log": stderr.element }),
  }, () => refresh());
  const content = h(
    "div",
    { class: "run", hidden: true },
    h("div", { class: "stack" }, state, asked, panels),
    h(
      "div",
      { class: "stack" },
      card("Ownership", owners.element),
      card("Details", details),
      card("Runs of this task", siblings),
    ),
  );
  const waiting = h("h1", {}, "Run");

  const showHeading = list(heading, (/** @type {Heading} */ run) => headingOf(run, () => refresh()));
  const showState = list(state, (/** @type {Run} */ run) => reasonInFull(run, () => refresh()));
  const showAsked = list(asked, (/** @type {any} */ decision) => decisionForm(decision, () => refresh()));
  const showDetails = list(details, detailsOf);
  const showSiblings = list(siblings, (/** @type {Pick<Run, "id" | "status" | "created_at">} */ run) => {
    const link = { href: `#/runs/${run.id}`, "aria-current": run.id === id && "page" };
    return h("li", {}, h("a", link, shortId(run.id), badge(run.status), ticking(run.created_at, "ago")));
  });

  const refresh = poll(page, 3000, async () => {
    /** @type {Run} */
    const run = await get(`v1/runs/${id}`);
    if (page.signal.aborted) return false;
    document.title = `${titleOf(run)} · Holdover`;
    waiting.remove();
    content.hidden = false;
    showHeading([{ id, title: titleOf(run), status: run.status, finished: !!run.finished_at }]);
    showState([run]);
    showDetails([run]);
    box.update(run);
    owners.update(run);

    const [{ runs }, open] = await Promise.all([
      get("v1/runs", { company: run.company, task: run.task, limit: 8 }),
      run.finished_at ? { decisions: [] } : get("v1/decisions", { run: id }),
      ...[calls, usage, stderr].filter(({ element }) => !element.hidden).map((panel) => panel.load(run)),
    ]);
    showAsked(open.decisions);
    showSiblings(runs.map((/** @type {Run} */ { id, status, created_at }) => ({ id, status, created_at })));
    return runs.some((/** @type {Run} */ other) => !other.finished_at) || !run.finished_at;
  });

  watch(id, page.signal, (event) => {
    for (const part of [talk, owners, log, calls]) part.add(event);
    if (CHANGES.includes(event.name)) refresh();
  }).catch((error) => talk.element.before(h("p", { class: "failure", role: "alert" }, error.message)));

  return [waiting, heading, content];
}

/**
 * A browser has few connections for each host, so a hidden tab gives its own up.
 *
 * @param {string} run
 * @param {AbortSignal} left
 * @param {(event: RunEvent) => void} take
 */
async function watch(run, left, take) {
  /** @type {RunEvent | undefined} */
  let last;
  for (await visible(); !left.aborted && last?.name !== "end"; await visible()) {
    const hidden = new AbortController();
    document.addEventListener("visibilitychange", () => hidden.abort(), { once: true, signal: left });
    for await (last of events(run, last?.id, AbortSignal.any([left, hidden.signal]))) take(last);
  }
}

/** @typedef {{id: string, title: string, status: string, finished: boolean}} Heading */

/**
 * @param {Heading} run
 * @param {() => void} refresh
 */
function headingOf(run, refresh) {
  return h(
    "div",
    { class: "heading" },
    h("div", { class: "row" }, h("a", { class: "back", href: "#/runs" }, "Runs"), h("h1", {}, run.title), badge(run.status)),
    !run.finished && run.status !== "stopping" && stopButton(run, false, refresh),
  );
}

/** @param {Run} run */
function detailsOf(run) {
  const { usage, runner, metadata } = run;
  return facts({
    Run: h("code", { class: "whole" }, run.id),
    Agent: h("a", { href: runsLink({ agent: run.agent }) }, run.agent),
    Company: run.company,
    Started: new Date(run.created_at).toLocaleString(),
    Duration: span(run.created_at, run.finished_at),
    Runner: runner && `${runner.host}${runner.pid ? `, pid ${runner.pid}` : ""}`,
    Environment: runner?.environment,
    Generation: `${run.generation}`,
    Session: shortId(run.session),
    Tokens: usage.state !== "unknown" && `${count(usage.input_tokens)} in, ${count(usage.output_tokens)} out`,
    Cost: usage.cost_usd != null && cost(usage.cost_usd),
    Metadata: metadata != null && fold(["Show"], () => jsonBlock(metadata)),
  });
}

/**
 * @param {Record<string, HTMLElement>} panels
 * @param {() => void} onChange
 */
function tabs(panels, onChange) {
  const names = Object.keys(panels);
  const buttons = names.map((name, index) => {
    const panel = Object.assign(panels[name], { id: `panel-${index}`, role: "tabpanel", ariaLabel: name });
    return h("button", { role: "tab", "aria-controls": panel.id, click: () => choose(index) }, name);
  });
  /** @param {number} chosen */
  const mark = (chosen) =>
    buttons.forEach((button, index) => {
      button.ariaSelected = `${index === chosen}`;
      button.tabIndex = index === chosen ? 0 : -1;
      panels[names[index]].hidden = index !== chosen;
    });
  /** @param {number} chosen */
  const choose = (chosen) => {
    mark(chosen);
    buttons[chosen].focus();
    onChange();
  };
  /** @param {KeyboardEvent} event */
  const keydown = ({ key }) => {
    const step = { ArrowLeft: names.length - 1, ArrowRight: 1 }[key];
    if (step) choose((buttons.findIndex((button) => button.tabIndex === 0) + step) % names.length);
  };
  mark(0);
  const element = h("div", { class: "card flush" });
  fill(element, h("div", { role: "tablist", keydown }, buttons), Object.values(panels));
  return element;
}
