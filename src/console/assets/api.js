// The session, and the requests that are made with it.

import { sleep } from "./dom.js";
import { Problem, follow } from "./follow.js";

/**
 * @typedef {object} Session
 * @property {string} proof The cookie opens only with this, which no other origin can read.
 * @property {string | null} company Null for the operator.
 * @property {boolean} read_only
 *
 * @typedef {object} Run
 * @property {string} id
 * @property {string} company
 * @property {string} task
 * @property {string} agent
 * @property {string} status
 * @property {string} session
 * @property {string | null} owner
 * @property {number} generation
 * @property {{host: string, pid: number | null, environment?: string} | null} runner
 * @property {{kind: string, since: string, deadline: string | null, remedy: string} | null} waiting_on
 * @property {{code: string, message: string, since: string, actions: string[], call: string | null} | null} hold
 * @property {{by: string, reason: string | null} | null} stop
 * @property {{disposition: string, summary: string | null} | null} result
 * @property {{code: string, message: string} | null} error
 * @property {Counts & {state: string}} usage
 * @property {number} tool_calls
 * @property {unknown} metadata
 * @property {string} created_at
 * @property {string | null} finished_at
 *
 * @typedef {Record<"input_tokens" | "output_tokens" | "cache_read_tokens" | "cache_write_tokens" | "cost_usd", number | null>} Counts
 */

/** The console is at `console/` under whatever prefix Holdover has. */
const BASE = new URL("..", import.meta.url);
const STORED_AS = `holdover.session ${BASE.pathname}`;
const TIMEOUT_MS = 15_000;
const RETRIES = 8;

/** Has a `session` event at each sign-in and sign-out, and `online` and `offline` events. */
export const notices = new EventTarget();

/** @returns {Session | null} */
export const session = () => JSON.parse(localStorage.getItem(STORED_AS) ?? "null");
export const isOperator = () => session()?.company === null;

/** @param {Session | null} opened */
function setSession(opened) {
  if (opened) localStorage.setItem(STORED_AS, JSON.stringify(opened));
  else localStorage.removeItem(STORED_AS);
  notices.dispatchEvent(new Event("session"));
}

addEventListener("storage", ({ key }) => key === STORED_AS && notices.dispatchEvent(new Event("session")));

/** @param {unknown} error One for which the page says that it is reconnecting. */
export const isOutage = (error) =>
  error instanceof Problem && error.status >= 502 && ["unknown", "database_unavailable"].includes(error.code);

/** @param {boolean} connected */
const report = (connected) => notices.dispatchEvent(new Event(connected ? "online" : "offline"));
const proof = () => ({ "Holdover-Console": session()?.proof ?? "" });

/**
 * An id or an amount past 2⁵³ keeps its digits, so that what is approved is what was shown.
 *
 * @param {string} json
 */
export function parse(json) {
  const { rawJSON } = /** @type {any} */ (JSON);
  if (!rawJSON || !/\d{16}/.test(json)) return JSON.parse(json);
  /** @type {(key: string, value: unknown, context?: {source: string}) => unknown} */
  const exact = (_, value, context) =>
    typeof value === "number" && Math.abs(value) > Number.MAX_SAFE_INTEGER ? rawJSON(context?.source) : value;
  return JSON.parse(json, exact);
}

/**
 * @param {string} method
 * @param {string} path
 * @param {Record<string, string>} headers
 * @param {unknown} [json]
 */
async function request(method, path, headers, json) {
  const body = JSON.stringify(json);
  if (body) headers["Content-Type"] = "application/json";
  const signal = AbortSignal.timeout(TIMEOUT_MS);
  try {
    const response = await fetch(new URL(path, BASE), { method, headers, body, signal, cache: "no-store" });
    if (!response.ok) throw await Problem.of(response);
    const reply = parse((await response.text()) || "null");
    report(true);
    return reply;
  } catch (error) {
    const unanswered = { status: 504, detail: "No server answered." };
    const problem = error instanceof Problem ? error : new Problem(unanswered);
    report(!isOutage(problem));
    throw problem;
  }
}

/**
 * Throws `error` on, after signing out if it says that the session is over.
 *
 * @param {unknown} error
 * @returns {never}
 */
function rethrow(error) {
  if (error instanceof Problem && error.status === 401 && session()) setSession(null);
  throw error;
}

/**
 * @param {string} path
 * @param {Record<string, string | number | null | undefined>} [query] Empty values are left out.
 * @returns {Promise<any>}
 */
export function get(path, query = {}) {
  const given = Object.entries(query).flatMap(([name, value]) => (value ? [[name, `${value}`]] : []));
  return request("GET", `${path}?${new URLSearchParams(given)}`, proof()).catch(rethrow);
}

/**
 * @param {"POST" | "DELETE"} method
 * @param {string} path
 * @param {unknown} [body]
 * @param {{repeatable?: boolean, key?: string}} [options] What does no harm twice is tried again
 *   while a server is being replaced.
 * @returns {Promise<any>}
 */
export async function send(method, path, body, { repeatable = false, key } = {}) {
  for (let tries = 0; ; tries++) {
    try {
      return await request(method, path, { ...proof(), ...(key && { "Idempotency-Key": key }) }, body);
    } catch (error) {
      const mayPass = error instanceof Problem && error.status >= 502;
      if (!(repeatable && mayPass && tries < RETRIES)) rethrow(error);
      await sleep(Math.min(200 * 2 ** tries, 2000));
    }
  }
}

/**
 * Gives a function that posts with an `Idempotency-Key`. A request that is given to it again after a
 * lost reply keeps its key, and so takes effect once.
 *
 * @returns {(path: string, body: object) => Promise<any>}
 */
export function onceSender() {
  /** @type {{request: string, key: string} | undefined} */
  let unanswered;
  return async (path, body) => {
    const request = JSON.stringify([path, body]);
    // `randomUUID` is missing from a page that is served without TLS.
    if (request !== unanswered?.request) unanswered = { request, key: crypto.getRandomValues(new Uint32Array(4)).join("-") };
    const reply = await send("POST", path, body, { repeatable: true, key: `console-${unanswered.key}` });
    unanswered = undefined;
    return reply;
  };
}

/**
 * @param {string} run
 * @param {string | undefined} after
 * @param {AbortSignal} signal
 */
export async function* events(run, after, signal) {
  try {
    yield* follow({ url: BASE, run, after, signal, parse, headers: proof(), onConnection: report });
  } catch (error) {
    rethrow(error);
  }
}

/** @param {string} token */
export async function signIn(token) {
  // A header holds bytes.
  const bytes = String.fromCharCode(...new TextEncoder().encode(token.trim()));
  setSession(await request("POST", "console-session", { Authorization: `Bearer ${bytes}` }));
}

/** Without its proof the cookie is of no use, even if no server is there to remove it. */
export async function signOut() {
  await request("DELETE", "console-session", proof()).catch(() => {});
  setSession(null);
}
