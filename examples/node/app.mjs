// A web app that asks an agent questions, through a client generated from /openapi.json.
// docs/api.md says how to run it. It has no login.

import { randomUUID } from "node:crypto";
import { readFile } from "node:fs/promises";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import createClient from "openapi-fetch";
import { Webhook } from "standardwebhooks";

/** @import { components, paths } from "./holdover.js" */
/** @import { Client } from "openapi-fetch" */

const { HOLDOVER_URL, HOLDOVER_TOKEN, WEBHOOK_SECRET = "", HOST = "127.0.0.1", PORT = "3000" } = process.env;

/** @type {Client<paths>} */
const holdover = createClient({ baseUrl: HOLDOVER_URL, headers: { authorization: `Bearer ${HOLDOVER_TOKEN}` } });
const webhook = new Webhook(WEBHOOK_SECRET);

/** @type {Map<string, string>} The status of each finished run. A webhook that comes twice changes nothing. */
const finished = new Map();

/**
 * Repeats a request for up to five minutes, while no server takes it.
 *
 * @template T
 * @param {() => Promise<{data?: T, error?: components["schemas"]["Problem"], response: Response}>} request
 */
async function patiently(request) {
  for (let tries = 0; tries < 600; tries++) {
    const reply = await request().catch(() => undefined);
    if (reply?.data) return reply.data;
    if (reply && reply.response.status < 502) throw new Error(reply.error?.detail);
    await sleep(500);
  }
  throw new Error("Holdover cannot be reached.");
}

/** @param {string} prompt */
async function ask(prompt) {
  // With the key, a repeat starts no second run.
  const header = { "Idempotency-Key": randomUUID() };
  const body = { agent: "demo", prompt };
  const { id } = await patiently(() => holdover.POST("/v1/runs", { params: { header }, body }));
  const params = { path: { run: id } };
  const { token } = await patiently(() => holdover.POST("/v1/runs/{run}/view-tokens", { params }));
  return { url: HOLDOVER_URL, run: id, token };
}

/** @param {string} id */
async function answer(id) {
  for (;;) {
    const run = await patiently(() => holdover.GET("/v1/runs/{run}/wait", { params: { path: { run: id } } }));
    if (run.finished_at) return { status: run.status, summary: run.result?.summary };
  }
}

/** @param {import("node:http").IncomingMessage} request */
async function note(request) {
  const verified = webhook.verify(await text(request), /** @type {Record<string, string>} */ (request.headers));
  const { data: run } = /** @type {components["schemas"]["Announcement"]} */ (verified);
  finished.set(run.id, run.status);
  return {};
}

/** @param {import("node:http").IncomingMessage} request */
async function route(request) {
  const [, resource, id] = (request.url ?? "").split("/");
  switch (`${request.method} /${resource}`) {
    case "POST /questions":
      return ask(await text(request));
    case "GET /answers":
      return answer(id);
    case "POST /finished":
      return note(request);
    case "GET /finished":
      return Object.fromEntries(finished);
    default:
      throw new Error("There is no such route.");
  }
}

const page = await readFile(new URL("page.html", import.meta.url));
createServer(async (request, response) => {
  if (request.url === "/") return response.writeHead(200, { "content-type": "text/html" }).end(page);
  const [status, body] = await route(request).then(
    (body) => /** @type {const} */ ([200, body]),
    (error) => /** @type {const} */ ([400, { error: error.message }]),
  );
  return response.writeHead(status, { "content-type": "application/json" }).end(JSON.stringify(body));
}).listen(Number(PORT), HOST, () => console.log(`The app is at http://${HOST}:${PORT}`));
