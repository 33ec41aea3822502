// Making elements and keeping them up to date. Strings only ever become text nodes.

/** @typedef {Node | string | false | null | undefined} Child */

/**
 * Makes an element.
 *
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, string | number | boolean | null | undefined | ((event: any) => unknown)>} [attributes]
 *   A function listens for the event of its name.
 * @param {(Child | Child[])[]} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    // The page's policy forbids the attribute, but not the property.
    else if (name === "style") element.style.cssText = `${value}`;
    else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : `${value}`);
  }
  fill(element, ...children);
  return element;
}

/**
 * Replaces an element's children. One that is empty, `false` or absent is left out.
 *
 * @param {Element} element
 * @param {(Child | Child[])[]} children
 */
export function fill(element, ...children) {
  element.replaceChildren(...children.flat().flatMap((child) => (child ? [child] : [])));
}

const FOCUSABLE = "a, button, input, textarea, summary";

/**
 * Gives a function that shows a list in `parent`. The element of an item that has not changed is
 * left alone, with its selection and whatever was typed in it.
 *
 * @template Item
 * @param {Element} parent
 * @param {(item: Item) => Element} render
 * @returns {(items: Item[]) => void}
 */
export function list(parent, render) {
  /** @type {Map<string, Element>} */
  let shown = new Map();
  return (items) => {
    const focused = parent.contains(document.activeElement) ? document.activeElement : null;
    const before = shown;
    shown = new Map();
    for (const item of items) {
      const key = JSON.stringify(item);
      shown.set(key, before.get(key) ?? render(item));
    }
    for (const [key, element] of before) if (!shown.has(key)) element.remove();
    [...shown.values()].forEach((element, index) => {
      if (parent.children[index] !== element) parent.insertBefore(element, parent.children[index] ?? null);
    });
    if (focused && focused !== document.activeElement) {
      const twin = [...parent.querySelectorAll(FOCUSABLE)].find((other) => other.isEqualNode(focused));
      if (twin instanceof HTMLElement) twin.focus({ preventScroll: true });
    }
  };
}

/** @param {number} milliseconds */
export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** Waits until the tab is shown: one that nobody looks at asks nothing of the servers. */
export async function visible() {
  while (document.hidden) {
    await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
  }
}

/**
 * @typedef {object} Page
 * @property {AbortSignal} signal Aborts when the page is left.
 * @property {URLSearchParams} query
 * @property {(error: unknown) => void} complain Shows why the page is not up to date, or with `null` that it is.
 */

/**
 * Calls `load` now and then, and never twice at once, until the page is left.
 *
 * @param {Page} page
 * @param {number} milliseconds
 * @param {() => Promise<boolean | void>} load Gives `false` if nothing more will change.
 * @returns {() => void} Asks for a load soon.
 */
export function poll({ signal, complain }, milliseconds, load) {
  let wake = () => {};
  let failed = false;
  (async () => {
    for (await visible(); !signal.aborted; await visible()) {
      const woken = new Promise((resolve) => (wake = () => resolve(undefined)));
      let again = true;
      try {
        again = (await load()) !== false;
        if (failed) complain(null);
        failed = false;
      } catch (error) {
        complain(error);
        failed = true;
      }
      await Promise.all([sleep(100), Promise.race(again ? [woken, sleep(milliseconds)] : [woken])]);
    }
  })();
  return () => wake();
}
