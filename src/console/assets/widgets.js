// The parts that several pages share.

import { fill, h } from "./dom.js";
import { json, short, words } from "./format.js";

/** @typedef {import("./dom.js").Child} Child */

/** @type {Record<string, string[]>} */
const TONES = {
  busy: ["starting", "running", "open", "in_progress"],
  good: ["succeeded", "ready", "done", "completed", "approved", "answered"],
  warn: ["waiting", "stopping", "draining", "unknown", "asked"],
  bad: ["held", "failed", "blocked", "error", "denied"],
};

/** @param {string} state */
export const toneOf = (state) => Object.keys(TONES).find((tone) => TONES[tone].includes(state)) ?? "plain";

/** @param {string} state */
export const badge = (state) => h("span", { class: `badge ${toneOf(state)} is-${state}` }, words(state));

/** @param {string} id */
export const shortId = (id) => h("code", { title: id }, short(id));

/** @param {unknown} value */
export const jsonBlock = (value) => h("pre", { tabindex: 0 }, json(value, 2));

/** @param {string} text */
export const empty = (text) => h("p", { class: "empty" }, text);

/**
 * @param {string} title
 * @param {(Child | Child[])[]} children
 */
export const card = (title, ...children) =>
  h("section", { class: "card", "aria-label": title }, h("h2", {}, title), ...children);

/**
 * @param {string} label
 * @param {HTMLElement} control
 */
export const field = (label, control) => h("label", { class: "field" }, h("span", {}, label), control);

/** @param {Record<string, Child | Child[]>} values One that is empty is left out. */
export function facts(values) {
  const given = Object.entries(values).filter(([, value]) => value);
  return h("dl", {}, given.map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value))));
}

/**
 * On a phone each row becomes a card, whose cells carry their own headings.
 *
 * @param {string[]} headings
 * @param {(Child | Child[])[][]} [rows]
 */
export function table(headings, rows = []) {
  /** @param {(Child | Child[])[]} cells */
  const row = (cells) => h("tr", {}, cells.map((cell, at) => h("td", { "data-label": headings[at] }, cell)));
  const head = h("tr", {}, headings.map((text) => h("th", { scope: "col", "data-label": text }, text)));
  const body = h("tbody", {}, rows.map(row));
  return { element: h("table", {}, h("thead", {}, head), body), body, row };
}

/**
 * Builds its content when it is first opened.
 *
 * @param {Child[]} summary
 * @param {() => Child | Child[]} content
 */
export function fold(summary, content) {
  const inside = h("div");
  const details = h("details", { class: "fold" }, h("summary", {}, summary), inside);
  details.addEventListener("toggle", () => fill(inside, details.open && content()));
  return details;
}

/**
 * A form that is sent once at a time, and shows why it failed.
 *
 * @param {string} className
 * @param {(button: string) => Promise<unknown>} submit Gets the `value` of the button that was used.
 * @param {(Child | Child[])[]} children
 */
export function form(className, submit, ...children) {
  const failure = h("p", { class: "failure", role: "alert" });
  const element = h("form", { class: className }, ...children, failure);
  element.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (element.ariaBusy) return;
    element.ariaBusy = "true";
    fill(failure);
    try {
      await submit(event.submitter?.getAttribute("value") ?? "");
    } catch (error) {
      fill(failure, error instanceof Error ? error.message : `${error}`);
    }
    element.ariaBusy = null;
  });
  // The second half of a double click may land on the next decision, which has moved into this place.
  element.addEventListener("click", (event) => {
    if (event.detail > 1 && event.target instanceof HTMLButtonElement) event.preventDefault();
  });
  element.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey) && event.target instanceof HTMLTextAreaElement) {
      element.querySelector("button.primary")?.dispatchEvent(new MouseEvent("click"));
    }
  });
  return element;
}

/**
 * @typedef {object} Action
 * @property {string} label
 * @property {() => Promise<unknown>} act
 * @property {boolean} [danger]
 */

/**
 * Asks in a dialog before an action is taken.
 *
 * @param {Action} action
 * @param {(Child | Child[])[]} explanation
 */
export function ask({ label, act, danger }, ...explanation) {
  const dialog = h("dialog", { "aria-label": label });
  dialog.addEventListener("close", () => dialog.remove());
  const buttons = [
    h("button", { type: "button", click: () => dialog.close() }, "Cancel"),
    h("button", { class: danger ? "primary danger" : "primary" }, label),
  ];
  const submit = () => act().then(() => dialog.close());
  fill(dialog, form("stack", submit, h("h2", {}, label), ...explanation, h("div", { class: "row end" }, buttons)));
  document.body.append(dialog);
  dialog.showModal();
}

/**
 * A button that asks before its action is taken.
 *
 * @param {Action} action
 * @param {string} consequence
 * @param {() => Child} [more]
 */
export function confirmButton(action, consequence, more) {
  const click = () => ask(action, h("p", {}, consequence), more?.());
  return h("button", { type: "button", class: action.danger ? "writes danger" : "writes", click }, action.label);
}

/** @param {Action} action One that needs no second thought. */
export const actionButton = ({ label, act }) => form("writes", act, h("button", {}, label));
