// Why a run is not moving, or how it ended, and the buttons that do something about it.

import { get, isOperator, parse, send } from "./api.js";
import { h } from "./dom.js";
import { ticking, words } from "./format.js";
import { actionButton, confirmButton, field } from "./widgets.js";

/** @typedef {import("./api.js").Run} Run */
/** @typedef {import("./dom.js").Child} Child */

/**
 * For each kind of wait: its headline, its tone, and what happens at its deadline.
 *
 * @type {Record<string, [string, string, string?]>}
 */
const WAITS = {
  agent: ["The agent is working", "busy", "Its budget stops it"],
  tool: ["Waiting for a tool", "busy", "The call times out"],
  queue: ["Behind an earlier run of its task", "plain"],
  decision: ["Waiting for an answer", "warn"],
  pause: ["Paused", "warn"],
  owner: ["Waiting for a server", "warn", "A peer takes over"],
  runner: ["Waiting for its Runner", "warn"],
  environment: ["Waiting for its environment", "warn", "It is held"],
  stop: ["Waiting for the agent to stop", "warn", "The agent is ended"],
  operator: ["Behind a held run of its task", "bad"],
};

/**
 * For each action that clears a hold: its button, and what comes of it.
 *
 * @type {Record<string, [string, string]>}
 */
const RESOLUTIONS = {
  retry: ["Try again", "Holdover looks again. If nothing has changed, the run is held again."],
  happened: ["It happened", "The call is not made again, and the agent gets this result."],
  not_happened: ["It did not happen", "The call is made again. If it did take effect, it takes effect twice."],
  fresh: ["Start a fresh session", "The agent begins a new conversation, with the end of the task's history."],
  fail: ["Fail the run", "The run ends as failed, and its task's next run begins."],
};

/**
 * @param {Run} run
 * @returns {{headline: string, tone: string, detail?: string | null, atDeadline?: string}}
 */
function reason({ status, hold, waiting_on, error, result, stop }) {
  if (waiting_on && hold) return { headline: words(hold.code), tone: "bad", detail: hold.message };
  if (waiting_on) {
    const [headline, tone, atDeadline] = WAITS[waiting_on.kind] ?? [`Waiting on ${waiting_on.kind}`, "warn"];
    return { headline, tone, atDeadline };
  }
  if (error) return { headline: words(error.code), tone: "bad", detail: error.message };
  if (status === "stopped") return { headline: `Stopped by ${stop?.by ?? "request"}`, tone: "plain", detail: stop?.reason };
  if (!result || result.disposition === "unreported") return { headline: "Ended without a report", tone: "plain" };
  const tone = result.disposition === "done" ? "good" : "warn";
  return { headline: words(result.disposition), tone, detail: result.summary };
}

/** @param {Run} run */
export function reasonInBrief(run) {
  const { headline, tone, detail } = reason(run);
  const below = run.waiting_on ? ["for ", ticking(run.waiting_on.since, "since")] : detail?.slice(0, 200);
  return [h("span", { class: `brief ${tone}` }, headline), h("small", {}, below)];
}

/**
 * @param {Run} run
 * @param {() => void} refresh
 */
export function reasonInFull(run, refresh) {
  const { headline, tone, detail, atDeadline = "Its deadline is" } = reason(run);
  const wait = run.waiting_on;
  // The decision's own form is right below.
  const remedy = wait && !["decision", "agent"].includes(wait.kind) && wait.remedy;
  return h(
    "section",
    { class: `reason ${tone}`, "aria-label": "State" },
    h(
      "div",
      { class: "row" },
      h("h2", {}, wait && run.hold ? `Held: ${headline.toLowerCase()}` : headline),
      wait && h("span", { class: "muted" }, "for ", ticking(wait.since, "since")),
      wait?.deadline && h("span", { class: "muted deadline" }, `${atDeadline} in `, ticking(wait.deadline, "until")),
    ),
    detail && h("p", { class: "prose" }, detail),
    h("div", { class: "row" }, wait && remedies(run, wait, refresh)),
    remedy && h("p", { class: "muted" }, run.hold ? h("code", {}, remedy) : remedy),
  );
}

/**
 * @param {Run} run
 * @param {NonNullable<Run["waiting_on"]>} wait
 * @param {() => void} refresh
 * @returns {Child | Child[]}
 */
function remedies(run, { kind, remedy }, refresh) {
  if (run.hold) return run.hold.actions.map((name) => resolution(run, name, refresh));
  const ahead = /[0-9a-f]{8}-[0-9a-f-]{27}/.exec(remedy)?.[0];
  switch (kind) {
    case "queue":
    case "operator":
      return ahead && h("a", { class: "button", href: `#/runs/${ahead}` }, "Open that run");
    case "owner":
      return isOperator() && h("a", { class: "button", href: "#/servers" }, "See the servers");
    case "pause": {
      const consequence = "Every pause that covers this run is lifted, for all the runs that it covers.";
      return isOperator() && confirmButton({ label: "Lift the pause", act: () => liftPauses(run).then(refresh) }, consequence);
    }
    case "runner":
    case "environment":
    case "stop":
      return stopButton(run, true, refresh);
    default:
      return null;
  }
}

/** @param {Run} run */
async function liftPauses(run) {
  for (const { company, agent } of (await get("v1/admin/pauses")).pauses) {
    if ((company ?? run.company) !== run.company || (agent ?? run.agent) !== run.agent) continue;
    await send("DELETE", `v1/admin/pauses?${new URLSearchParams({ ...(company && { company }), ...(agent && { agent }) })}`);
  }
}

/**
 * @param {Run} run
 * @param {string} name
 * @param {() => void} refresh
 */
function resolution(run, name, refresh) {
  const [label, consequence] = RESOLUTIONS[name] ?? [words(name), "This clears the hold."];
  const given = h("textarea", { rows: 3, class: "mono", spellcheck: "false" });
  const act = async () => {
    const result = given.value.trim() ? parse(given.value) : undefined;
    await send("POST", `v1/runs/${run.id}/resolve`, { action: name, result, since: run.hold?.since });
    refresh();
  };
  if (name === "retry") return actionButton({ label, act });
  const more = () => name === "happened" && field("Result, as JSON (optional)", given);
  return confirmButton({ label, act, danger: name === "fail" }, consequence, more);
}

/**
 * @param {Pick<Run, "id">} run
 * @param {boolean} force
 * @param {() => void} refresh
 */
export function stopButton({ id }, force, refresh) {
  const why = h("input", { maxlength: 500 });
  const act = () => send("POST", `v1/runs/${id}/stop`, { force, reason: why.value || undefined }, { repeatable: true }).then(refresh);
  const consequence = force
    ? "The run ends at once, and its Runner is killed. A tool call that is under way runs to its end."
    : "The agent is asked to stop, and is ended if it does not. No further tool call begins.";
  return confirmButton({ label: force ? "Force stop" : "Stop", act, danger: true }, consequence, () => field("Reason (optional)", why));
}
