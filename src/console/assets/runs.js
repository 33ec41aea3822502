// The list of runs, and starting one.

import { get, isOperator, onceSender } from "./api.js";
import { fill, h, list, poll } from "./dom.js";
import { count, short, span, ticking, words } from "./format.js";
import { reasonInBrief } from "./reason.js";
import { ask, badge, empty, field, shortId, table } from "./widgets.js";

/** @typedef {import("./api.js").Run} Run */

const STATUSES = ["", "unfinished", "held", "waiting", "running", "queued", "succeeded", "failed", "stopped"];
/** Runs in these go on only when somebody acts, so they are counted. */
const STUCK = ["held", "waiting"];
const MOST_COUNTED = 20;

/** @param {Record<string, string>} filters */
export function runsLink(filters) {
  const query = new URLSearchParams(Object.entries(filters).filter(([, value]) => value));
  return query.size ? `#/runs?${query}` : "#/runs";
}

/** @param {Run} run One that was given no task has its own id as its task. */
export const titleOf = (run) => (run.task === run.id ? `Run ${short(run.id)}` : run.task);

/** @param {import("./dom.js").Page} page */
export function runsPage(page) {
  const names = ["task", "agent", ...(isOperator() ? ["company"] : [])];
  const filters = Object.fromEntries([...names, "status"].map((name) => [name, page.query.get(name) ?? ""]));
  const cursor = page.query.get("cursor");

  const counts = new Map(STUCK.map((status) => [status, h("span", { class: `count is-${status}` })]));
  const chips = STATUSES.map((status) => {
    const link = { href: runsLink({ ...filters, status }), "aria-current": status === filters.status && "true" };
    return h("a", link, words(status || "all"), counts.get(status));
  });

  const { element, body, row } = table(["Status", "Task", "Now", "Agent", "Started", "Duration", "Tokens"]);
  const showRuns = list(body, (/** @type {Run} */ run) =>
    row([
      badge(run.status),
      [h("a", { href: `#/runs/${run.id}` }, titleOf(run)), h("small", {}, run.company, " · ", shortId(run.id))],
      reasonInBrief(run),
      run.agent,
      ticking(run.created_at, "ago"),
      span(run.created_at, run.finished_at),
      count(run.usage.input_tokens == null ? null : run.usage.input_tokens + (run.usage.output_tokens ?? 0)),
    ]),
  );
  const nothing = h("div", {}, empty("Loading…"));
  const pager = h("nav", { class: "row end", "aria-label": "More runs" });
  const showPager = list(pager, (/** @type {string[]} */ [text, cursor]) =>
    h("a", { class: "button", href: runsLink({ ...filters, cursor }) }, text),
  );

  poll(page, 3000, async () => {
    const [{ runs, next_cursor }] = await Promise.all([
      get("v1/runs", { ...filters, cursor }),
      ...[...counts].map(async ([status, element]) => {
        const stuck = await get("v1/runs", { ...filters, status, limit: MOST_COUNTED });
        fill(element, stuck.runs.length > 0 && `${stuck.runs.length}${stuck.next_cursor ? "+" : ""}`);
      }),
    ]);
    showRuns(runs);
    const filtered = cursor || Object.values(filters).some(Boolean);
    fill(nothing, !runs.length && empty(filtered ? "No run matches." : "No run has been started yet."));
    showPager([...(cursor ? [["Newest", ""]] : []), ...(next_cursor ? [["Older", next_cursor]] : [])]);
  });

  const start = h("button", { class: "primary writes", click: () => startDialog().catch(page.complain) }, "Start a run");
  return [
    h("div", { class: "heading" }, h("h1", {}, "Runs"), start),
    h("div", { class: "filters" }, h("nav", { class: "chips", "aria-label": "Status" }, chips), search(names, filters)),
    h("div", { class: "card flush runs" }, element, nothing),
    pager,
  ];
}

/**
 * @param {string[]} names
 * @param {Record<string, string>} filters
 */
function search(names, filters) {
  const inputs = names.map((name) =>
    h("input", { type: "search", name, value: filters[name], placeholder: words(name), "aria-label": words(name) }),
  );
  /** @param {SubmitEvent} event */
  const submit = (event) => {
    event.preventDefault();
    const given = Object.fromEntries(inputs.map((input) => [input.name, input.value]));
    location.hash = runsLink({ ...filters, ...given });
  };
  return h("form", { role: "search", submit }, inputs, h("button", {}, "Filter"));
}

async function startDialog() {
  /** @type {{agents: {name: string}[]}} */
  const { agents } = await get("v1/agents");
  const agent = h("select", { required: true }, agents.map(({ name }) => h("option", { value: name }, name)));
  const prompt = h("textarea", { rows: 6, required: true, autofocus: true });
  const task = h("input", { placeholder: "A new one" });
  const company = h("input", { placeholder: "default" });
  const sendOnce = onceSender();
  const act = async () => {
    const names = { task: task.value.trim() || undefined, company: company.value.trim() || undefined };
    const run = await sendOnce("v1/runs", { agent: agent.value, prompt: prompt.value, ...names });
    location.hash = `#/runs/${run.id}`;
  };
  ask(
    { label: "Start a run", act },
    field("Agent", agent),
    field("Prompt", prompt),
    h("div", { class: "row" }, field("Task", task), isOperator() && field("Company", company)),
  );
}
