// What the browser scripts share: Chromium, the API, and a line to the test that owns the servers.

import assert from "node:assert/strict";
import { writeFile } from "node:fs/promises";
import { createRequire } from "node:module";
import { createInterface } from "node:readline";

/** @typedef {import("playwright-core").Page} Page */

/** @type {Record<"playwright" | "chromium" | "url" | "token" | "workspace" | "app", string> & {patience: number}} */
export const given = JSON.parse(process.argv[2]);

const replies = createInterface({ input: process.stdin })[Symbol.asyncIterator]();

/**
 * Has the test do something, and waits until it is done.
 *
 * @param {string} deed
 */
export async function backstage(deed) {
  process.stdout.write(`${deed}\n`);
  assert.equal((await replies.next()).value, "done");
}

/** @param {string} name */
export const openGate = (name) => writeFile(`${given.workspace}/${name}`, "");

/** @param {number} count The text of `say N`. */
export const words = (count) => Array.from({ length: count }, (_, index) => `w${index} `).join("");

/**
 * As the operator, from outside the browser.
 *
 * @param {string} method
 * @param {string} path
 * @param {unknown} [body]
 */
export async function api(method, path, body) {
  const headers = { Authorization: `Bearer ${given.token}`, "Content-Type": "application/json", Connection: "close" };
  const response = await fetch(`${given.url}${path}`, { method, headers, body: JSON.stringify(body) });
  const text = await response.text();
  assert.ok(response.ok, text);
  return JSON.parse(text || "null");
}

/**
 * @param {string} prompt
 * @param {object} [fields]
 * @returns {Promise<string>}
 */
export const start = async (prompt, fields) => (await api("POST", "/v1/runs", { agent: "agent", prompt, ...fields })).id;

/**
 * @param {Pick<Page, "getByRole">} within
 * @param {string} name
 */
export const button = (within, name) => within.getByRole("button", { name, exact: true });

/**
 * Waits for a run's page to give this as the run's state.
 *
 * @param {Page} page
 * @param {string} headline
 */
export const says = (page, headline) =>
  page.getByRole("region", { name: "State" }).getByRole("heading", { name: headline, exact: true }).waitFor();

/**
 * Presses a button, and its namesake in the dialog that it opens.
 *
 * @param {Page} page
 * @param {string} name
 * @param {Pick<Page, "getByRole">} [within]
 */
export async function confirm(page, name, within = page) {
  await button(within, name).click();
  await button(page.getByRole("dialog"), name).click();
  await page.getByRole("dialog").waitFor({ state: "detached" });
}

/**
 * @param {Page} page
 * @param {string} token
 */
export async function signIn(page, token) {
  await page.getByLabel("Token").fill(token);
  await page.keyboard.press("Enter");
}

/**
 * Plays a script, which fails too if a page throws or goes against its security policy.
 *
 * @param {(page: Page) => Promise<void>} script
 * @param {import("playwright-core").BrowserContextOptions} [options]
 */
export async function play(script, options) {
  /** @type {typeof import("playwright-core")} */
  const { chromium } = createRequire(import.meta.url)(given.playwright);
  const args = ["--disable-gpu", "--disable-quic", "--no-proxy-server"];
  const browser = await chromium.launch({ executablePath: given.chromium, args, timeout: given.patience });
  const context = await browser.newContext({ reducedMotion: "reduce", ...options });
  context.setDefaultTimeout(given.patience);
  const page = await context.newPage();
  /** @type {Promise<never>} */
  const fault = new Promise((_, reject) => {
    context.on("weberror", (thrown) => reject(thrown.error()));
    page.on("console", (line) => /Content Security Policy|Trusted/.test(line.text()) && reject(new Error(line.text())));
  });
  try {
    await Promise.race([script(page), fault]);
  } catch (error) {
    console.error(`The page at ${page.url()}:\n${await page.locator("body").ariaSnapshot()}`);
    throw error;
  } finally {
    await browser.close();
    process.stdin.destroy();
  }
}
