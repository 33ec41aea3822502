// What was said and done in a run, as it happens, and the box for saying more.

import { onceSender } from "./api.js";
import { fill, h } from "./dom.js";
import { Conversation } from "./follow.js";
import { json } from "./format.js";
import { badge, facts, fold, form, jsonBlock, shortId } from "./widgets.js";

/** @typedef {import("./dom.js").Child} Child */

export function conversation() {
  const element = h("div", { class: "talk scrolls", tabindex: 0, role: "region", "aria-label": "Conversation" });
  const said = new Conversation();
  /** @type {Map<import("./follow.js").Message, Text>} */
  const texts = new Map();
  /** @type {Map<string, {element: HTMLElement, data: any, render: (data: any) => HTMLElement}>} What a later event may replace. */
  const items = new Map();
  const keepScrolled = stickToEnd(element);
  let turnStarted = false;

  /**
   * @param {import("./follow.js").Message} message
   * @param {string} name
   */
  function showMessage(message, name) {
    const text = texts.get(message) ?? new Text();
    if (!texts.has(message)) {
      const who = message.role === "agent" ? "Agent" : name === "steer" ? "Steer" : "Prompt";
      element.append(h("div", { class: `message ${message.role}` }, h("small", {}, who), h("div", { class: "prose" }, text)));
      texts.set(message, text);
    }
    // Appending keeps the reader's selection.
    if (message.text.startsWith(text.data)) text.appendData(message.text.slice(text.length));
    else text.data = message.text;
  }

  /**
   * @param {string} key
   * @param {object} update It is added to what was known of the item.
   * @param {(data: any) => HTMLElement} render
   */
  function showItem(key, update, render) {
    const before = items.get(key);
    const data = { ...before?.data, ...update };
    const now = render(data);
    now.toggleAttribute("open", !!before?.element.hasAttribute("open"));
    if (before) before.element.replaceWith(now);
    else element.append(now);
    items.set(key, { element: now, data, render });
  }

  /**
   * @param {string} tone
   * @param {Child[]} text
   */
  const aside = (tone, ...text) => element.append(h("p", { class: `aside ${tone}` }, h("span", {}, text)));

  /** @param {import("./follow.js").RunEvent} event */
  function add(event) {
    keepScrolled();
    const { name, data } = event;
    const message = said.add(event);
    if (message) return showMessage(message, name);
    turnStarted ||= name === "turn_started";
    switch (name) {
      case "tool_call":
      case "tool_result":
        return showItem(`call ${data.call}`, data, toolCall);
      case "decision":
        return showItem(`decision ${data.id}`, data, decision);
      case "answer":
      case "withdrawn":
        return items.has(`decision ${data.id}`) && showItem(`decision ${data.id}`, { ...data, over: true }, decision);
      case "activity":
        return showItem(`activity ${data.id}`, data, activity);
      case "plan":
        return showItem("plan", data, plan);
      case "owner":
        return turnStarted && aside("plain", "Server ", shortId(data.server), " took the run over");
      case "notice":
        return aside("warn", data.message);
      case "gap":
        return aside("warn", `The Runner's events ${data.first} to ${data.last} were lost before the import`);
      case "end":
        return items.forEach(({ render }, key) => showItem(key, { over: true }, render));
    }
  }

  return { element, add };
}

/**
 * Gives a function to call when `element` has more content. It shows the end of that, unless the
 * reader has scrolled back.
 *
 * @param {HTMLElement} element
 */
function stickToEnd(element) {
  let [stuck, top, frame] = [true, 0, 0];
  element.addEventListener("scroll", () => {
    const { scrollTop, scrollHeight, clientHeight } = element;
    stuck = scrollHeight - scrollTop - clientHeight < 8 || (stuck && scrollTop >= top);
    top = scrollTop;
  });
  const scroll = () => {
    cancelAnimationFrame(frame);
    frame = requestAnimationFrame(() => stuck && element.scrollTo(0, element.scrollHeight));
  };
  // It cannot be scrolled while it is hidden.
  new ResizeObserver(scroll).observe(element);
  return scroll;
}

/**
 * @param {string} title
 * @param {string} gist
 * @param {string} state
 * @param {() => Record<string, Child>} details
 */
const step = (title, gist, state, details) =>
  fold([h("b", {}, title), h("span", { class: "gist" }, gist.slice(0, 200)), badge(state)], () => facts(details()));

/** @param {any} call */
function toolCall({ tool, input, result, is_error, over }) {
  const unsettled = over ? "no_result" : "pending";
  const state = is_error == null ? unsettled : is_error ? "error" : "done";
  return step(tool, json(input), state, () => ({ Input: jsonBlock(input), Result: is_error != null && jsonBlock(result) }));
}

/** @param {any} use */
function activity({ title, kind, status, input, output, locations }) {
  return step(title, locations?.join(" ") || kind, status, () => ({
    Title: title,
    Input: input != null && jsonBlock(input),
    Output: output && h("pre", { tabindex: 0 }, output),
  }));
}

/** @param {{entries: {content: string, status: string}[]}} steps */
function plan({ entries }) {
  return h("ol", { class: "plan", "aria-label": "Plan" }, entries.map(({ content, status }) => h("li", {}, content, badge(status))));
}

/** @param {{request: import("./decisions.js").Request, answer?: any, over?: boolean}} decision */
function decision({ request, answer, over }) {
  const unanswered = over ? "withdrawn" : "asked";
  if (request.kind === "approval") {
    const verdict = answer ? (answer.approve ? "approved" : "denied") : unanswered;
    return step("Approval", request.tool, verdict, () => ({ Input: jsonBlock(request.input), Reason: answer?.reason }));
  }
  const exchanges = request.questions.map(({ id, prompt, options }) => {
    const reply = answer?.answers?.[id];
    const chosen = options.filter((option) => reply?.options?.includes(option.id)).map((option) => option.label);
    return `${prompt} ${reply?.text ?? chosen.join(", ")}`;
  });
  const details = () => ({ Question: h("div", { class: "prose" }, exchanges.join("\n")) });
  return step("Question", exchanges.join(" "), answer ? "answered" : unanswered, details);
}

/** The box for a steer or a follow-up. */
export function composer() {
  const text = h("textarea", { required: true, rows: 2, "aria-label": "Message", placeholder: "Say more to the agent" });
  const steer = h("button", { value: "steer", title: "Adds this to the turn that is under way" }, "Steer");
  const followUp = h("button", { class: "primary", title: "Starts the task's next run (Ctrl+Enter)" });
  const sendOnce = onceSender();
  /** @type {import("./api.js").Run} */
  let run;

  /** @param {string} button */
  async function submit(button) {
    const { id, agent, task, company, metadata } = run;
    if (button === "steer") await sendOnce(`v1/runs/${id}/steer`, { text: text.value });
    else location.hash = `#/runs/${(await sendOnce("v1/runs", { agent, task, company, metadata, prompt: text.value })).id}`;
    text.value = "";
  }

  return {
    element: form("composer writes", submit, text, steer, followUp),
    /** @param {import("./api.js").Run} latest */
    update(latest) {
      run = latest;
      steer.hidden = !["running", "waiting"].includes(run.status);
      fill(followUp, run.finished_at ? "Send follow-up" : "Queue follow-up");
    },
  };
}
