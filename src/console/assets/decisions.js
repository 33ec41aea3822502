// Questions and approvals: the form that settles one, and the page of all that are open.

import { get, send } from "./api.js";
import { fill, h, list, poll } from "./dom.js";
import { short, ticking } from "./format.js";
import { empty, form, jsonBlock } from "./widgets.js";

/**
 * @typedef {{id: string, prompt: string, options: {id: string, label: string}[], multiple: boolean, free_text: boolean}} Question
 * @typedef {{kind: "approval", tool: string, input: unknown} | {kind: "question", questions: Question[]}} Request
 * @typedef {{id: string, run: string, company: string, request: Request, created_at: string}} Decision
 */

/**
 * @param {Decision} decision
 * @param {() => void} refresh
 */
export function decisionForm({ id, request }, refresh) {
  /** @param {object} answer A second one is refused, so it may be sent again. */
  const settle = (answer) => send("POST", `v1/decisions/${id}`, answer, { repeatable: true }).finally(refresh);

  if (request.kind === "approval") {
    const reason = h("input", { placeholder: "Reason, if you deny it", "aria-label": "Reason for denying" });
    return form(
      "card stack decision",
      (button) => settle(button === "approve" ? { approve: true } : { approve: false, reason: reason.value || undefined }),
      h("h2", {}, "Approve ", h("bdi", {}, request.tool), "?"),
      jsonBlock(request.input),
      // Enter in the reason presses the first button.
      h("div", { class: "row writes" }, reason, h("button", {}, "Deny"), h("button", { class: "primary", value: "approve" }, "Approve")),
    );
  }
  const questions = request.questions.map(questionFields);
  return form(
    "card stack decision",
    () => settle({ answers: Object.fromEntries(questions.map(({ reply }) => reply())) }),
    questions.map(({ element }) => element),
    h("div", { class: "row end writes" }, h("button", { class: "primary" }, "Answer")),
  );
}

/**
 * @param {Question} question
 * @param {number} index
 */
function questionFields({ id, prompt, options, multiple, free_text }, index) {
  const invitation = options.length ? "Or in your own words" : "Your answer";
  const text = h("input", { placeholder: invitation, "aria-label": invitation });
  const type = multiple ? "checkbox" : "radio";
  // An answer is options or text, not both.
  const boxes = options.map((option) => h("input", { type, name: `q${index}`, value: option.id, change: () => (text.value = "") }));
  text.addEventListener("input", () => boxes.forEach((box) => (box.checked = false)));
  const choices = options.map(({ label }, at) => h("label", { class: "option" }, boxes[at], label));
  const chosen = () => boxes.filter((box) => box.checked).map((box) => box.value);
  return {
    element: h("fieldset", {}, h("legend", { class: "prose" }, prompt), choices, free_text && text),
    reply: () => [id, text.value ? { text: text.value } : { options: chosen() }],
  };
}

/** @param {import("./dom.js").Page} page */
export function decisionsPage(page) {
  const [inbox, note] = [h("div", { class: "stack inbox" }), h("div")];
  const show = list(inbox, (/** @type {Decision} */ decision) => {
    const run = h("a", { href: `#/runs/${decision.run}` }, `Run ${short(decision.run)}`);
    const about = h("p", { class: "muted" }, run, ` · ${decision.company} · asked `, ticking(decision.created_at, "ago"));
    return h("section", {}, about, decisionForm(decision, () => refresh()));
  });
  const refresh = poll(page, 3000, async () => {
    const { decisions, next_cursor } = await get("v1/decisions");
    show(decisions);
    const nothing = !decisions.length && h("div", { class: "card" }, empty("No run is waiting for an answer."));
    fill(note, nothing, next_cursor && empty("These are the oldest. More appear as you answer them."));
  });
  return [h("div", { class: "heading" }, h("h1", {}, "Decisions")), inbox, note];
}
