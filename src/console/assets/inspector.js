// Every event of a run as the API sends it, with the Runner's own under their protocol names.

import { h } from "./dom.js";
import { clock, json } from "./format.js";
import { fold, jsonBlock } from "./widgets.js";

const MOST_ROWS = 2000;

export function inspector() {
  const rows = h("div", { class: "entries scrolls" });
  const filter = h("input", { type: "search", placeholder: "Filter by name or content", "aria-label": "Filter events" });
  const dropped = h("p", { class: "muted", hidden: true }, `These are the last ${MOST_ROWS}. For all: holdover export`);
  /** @type {{event: import("./follow.js").RunEvent, id: HTMLElement, gist: HTMLElement} | undefined} */
  let last;

  /** @param {Element} row */
  const sift = (row) => row.toggleAttribute("hidden", !row.textContent?.toLowerCase().includes(filter.value.toLowerCase()));
  filter.addEventListener("input", () => [...rows.children].forEach(sift));

  /** @param {any} data */
  const gistOf = (data) => json(data.payload ?? { ...data, at: undefined }).slice(0, 300);

  return {
    element: h("div", {}, h("div", { class: "toolbar" }, filter, dropped), rows),
    /** @param {import("./follow.js").RunEvent} event */
    add({ name, id, data }) {
      // A row for each delta would bury all the others.
      if (["text", "preview"].includes(name) && last?.event.name === name && last.event.data.message === data.message) {
        const grows = last.event.data.text.length < 300;
        last.event.data.text += data.text;
        last.id.textContent = id;
        if (grows) last.gist.textContent = gistOf(last.event.data);
        return;
      }
      const event = { name, id, data: { ...data } };
      last = { event, id: h("code", { class: "muted" }, id), gist: h("span", { class: "gist" }, gistOf(data)) };
      const label = name === "runner" ? h("b", { class: "wire" }, `${data.event_type} #${data.source_seq}`) : h("b", {}, name);
      const row = fold([h("time", {}, data.at && clock(data.at)), label, last.gist, last.id], () => jsonBlock(event.data));
      sift(row);
      rows.append(row);
      if (rows.childElementCount > MOST_ROWS) {
        rows.firstElementChild?.remove();
        dropped.hidden = false;
      }
    },
  };
}
