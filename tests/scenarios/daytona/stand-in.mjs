// A stand-in for Daytona on one loopback port: its API under /api, the toolbox under /toolbox and
// the preview proxy under /preview. Tests watch and drive it under /test. Its only argument is its
// settings, as JSON. The replies have the types of Daytona's own client.

import { STATUS_CODES } from "node:http";
import { createServer } from "node:https";
import { connect } from "node:net";
import { buffer } from "node:stream/consumers";

import { Sandbox, clock } from "./sandbox.mjs";

/**
 * @typedef {object} Settings
 * @property {{ host: string, port: number }} listen
 * @property {{ cert: string, key: string }} tls
 * @property {string} apiKey
 * @property {string} disks Gets a directory for each sandbox.
 * @property {string} home Leads to that of the sandbox that was started last.
 * @typedef {{ query: URLSearchParams, body: Buffer, type: string }} Call
 * @typedef {(call: Call, ...groups: string[]) => unknown} Handler
 */

/** @type {Settings} */
const settings = JSON.parse(process.argv[2] ?? "");
const url = `https://${settings.listen.host}:${settings.listen.port}`;

/** @type {Sandbox[]} Those that were destroyed too. */
const sandboxes = [];
/** @type {Set<import("node:stream").Duplex>} */
const tunnels = new Set();
/** What a test has asked for. Each list is used up by the next calls. */
const faults = {
  /** @type {number[]} Statuses for calls of the API. */
  refuse: [],
  /** @type {("unanswered" | "late" | "error")[]} What becomes of creations. */
  create: [],
  previewIsDown: false,
};
/** @type {(() => void)[]} Creations that take effect only when the next one is asked for. */
const late = [];
/** @type {Record<string, number>} */
const counts = { creations: 0, conflicts: 0, dials: 0, uploads: 0 };

class Refusal extends Error {
  /**
   * @param {number} status
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

const existing = () => sandboxes.filter(({ record }) => record.state !== "destroyed");
const never = () => new Promise(() => {});

/** @param {string} idOrName */
function find(idOrName) {
  const found = existing().find(({ record }) => [record.id, record.name].includes(idOrName));
  if (!found) throw new Refusal(404, `Sandbox with ID or name ${idOrName} not found`);
  return found;
}

/**
 * @param {string} id
 * @param {string[]} states
 */
function settled(id, ...states) {
  const sandbox = find(id);
  const { state = "unknown" } = sandbox.record;
  if (state.endsWith("ing")) throw new Refusal(409, "Sandbox state change in progress");
  if (!states.includes(state)) throw new Refusal(400, `Sandbox is ${state}`);
  return sandbox;
}

/**
 * Calls of the toolbox count as activity. Traffic through the preview proxy does not.
 * @param {string} id
 */
function touched(id) {
  const sandbox = settled(id, "started");
  sandbox.lastActivity = clock.now();
  return sandbox;
}

/**
 * @param {import("@daytona/api-client").CreateSandbox} wanted
 * @param {boolean} [fails]
 */
function create(wanted, fails) {
  if (existing().some(({ record }) => record.name === wanted.name)) {
    counts.conflicts += 1;
    throw new Refusal(409, `Sandbox with name ${wanted.name} already exists`);
  }
  if (wanted.autoStopInterval && wanted.autoPauseInterval) {
    throw new Refusal(400, "At most one of autoStopInterval and autoPauseInterval may be non-zero");
  }
  const sandbox = new Sandbox(wanted, { ...settings, url });
  sandboxes.push(sandbox);
  if (fails) Object.assign(sandbox.record, { state: "error", errorReason: "no runner has room" });
  else void sandbox.boot();
  return sandbox.record;
}

/**
 * @param {URLSearchParams} query
 * @returns {import("@daytona/api-client").ListSandboxesResponse}
 */
function list(query) {
  const labels = Object.entries(JSON.parse(query.get("labels") ?? "{}"));
  const limit = Number(query.get("limit") ?? 100);
  if (!(limit >= 1 && limit <= 200)) throw new Refusal(400, "limit must be between 1 and 200");
  const all = existing().map(({ record }) => ({ ...record, env: undefined, sandboxClass: undefined }));
  const matching = all.filter((it) => labels.every(([key, value]) => it.labels[key] === value));
  const from = Number(atob(query.get("cursor") ?? ""));
  const nextCursor = from + limit < matching.length ? btoa(String(from + limit)) : null;
  return { items: matching.slice(from, from + limit), nextCursor };
}

/**
 * @param {string} id
 * @param {string} path
 * @param {Buffer | string | Blob | null} content
 */
async function upload(id, path, content) {
  counts.uploads += 1;
  const bytes = content instanceof Blob ? await content.arrayBuffer() : undefined;
  const whole = content instanceof Buffer ? content : bytes && Buffer.from(bytes);
  if (!whole || !(await touched(id).write(path, whole))) throw new Refusal(400, `cannot write ${path}`);
}

/** @param {Call} call */
const json = ({ body }) => JSON.parse(body.toString());
/** @param {Call} call */
const form = ({ body, type }) =>
  new Response(new Uint8Array(body), { headers: { "content-type": type } }).formData();

/** @type {Record<string, Handler>} Each `*` is one segment of the path. */
const routes = {
  "POST /api/sandbox": (call) => {
    counts.creations += 1;
    late.splice(0).forEach((finish) => finish());
    const fault = faults.create.shift();
    if (fault === "late") late.push(() => create(json(call)));
    const record = fault === "late" ? undefined : create(json(call), fault === "error");
    return fault === "late" || fault === "unanswered" ? never() : record;
  },
  "GET /api/sandbox": ({ query }) => list(query),
  "GET /api/sandbox/*": (_, id) => find(id).record,
  "DELETE /api/sandbox/*": (_, id) => {
    const sandbox = settled(id, "started", "stopped", "error");
    void sandbox.halt("destroyed");
    return sandbox.record;
  },
  "POST /api/sandbox/*/start": (_, id) => {
    const sandbox = settled(id, "stopped");
    sandbox.record.state = "starting";
    void sandbox.boot();
    return sandbox.record;
  },
  "POST /api/sandbox/*/stop": (_, id) => {
    void settled(id, "started").halt("stopped");
    return find(id).record;
  },
  "POST /api/sandbox/*/autostop/*": (_, id, minutes) =>
    Object.assign(find(id).record, { autoStopInterval: Number(minutes) }),
  "POST /api/sandbox/*/autodelete/*": (_, id, minutes) =>
    Object.assign(find(id).record, { autoDeleteInterval: Number(minutes) }),
  "POST /api/sandbox/*/last-activity": (_, id) => {
    if (find(id).record.id !== id) throw new Refusal(404, `Sandbox with ID ${id} not found`);
    find(id).lastActivity = clock.now();
  },
  /** @returns {import("@daytona/api-client").PortPreviewUrl} */
  "GET /api/sandbox/*/ports/*/preview-url": (_, id, port) => {
    const { record, previewToken: token } = find(id);
    return { sandboxId: record.id, url: `${url}/preview/${record.id}/${port}`, token };
  },

  "POST /toolbox/*/process/execute": async (call, id) => {
    const done = await touched(id).execute(json(call));
    if (!done) throw new Refusal(408, "command execution timeout");
    return done;
  },
  "POST /toolbox/*/files/upload-v2": async (call, id) => {
    const content = call.type.startsWith("multipart/") ? (await form(call)).get("file") : call.body;
    await upload(id, call.query.get("path") ?? "", content);
  },
  "POST /toolbox/*/files/bulk-upload": async (call, id) => {
    const fields = await form(call);
    for (let index = 0; fields.has(`files[${index}].path`); index += 1) {
      await upload(id, String(fields.get(`files[${index}].path`)), fields.get(`files[${index}].file`));
    }
  },

  "GET /test": () => ({
    ...counts,
    sandboxes: sandboxes.map(({ record, disk, lastActivity }) => {
      return { ...record, disk, idleMinutes: Math.floor((clock.now() - lastActivity) / 60_000) };
    }),
  }),
  "POST /test": async (call) => {
    const { elapseMinutes = 0, newPreviewTokens, ...wanted } = json(call);
    Object.assign(faults, wanted);
    if (newPreviewTokens) sandboxes.forEach((it) => (it.previewToken = crypto.randomUUID()));
    if (newPreviewTokens || faults.previewIsDown) tunnels.forEach((tunnel) => tunnel.destroy());
    clock.ahead += elapseMinutes * 60_000;
    await Promise.all(sandboxes.map((sandbox) => sandbox.age()));
  },
};

/** @param {import("node:http").IncomingMessage} request */
async function answer(request) {
  const { pathname, searchParams: query } = new URL(request.url ?? "", url);
  const call = { query, body: await buffer(request), type: request.headers["content-type"] ?? "" };
  if (request.headers.authorization !== `Bearer ${settings.apiKey}`) {
    throw new Refusal(401, `Invalid credentials: ${request.headers.authorization}`);
  }
  const refusal = pathname.startsWith("/api/") && faults.refuse.shift();
  if (refusal) throw new Refusal(refusal, "Try again later");
  for (const [route, handle] of Object.entries(routes)) {
    const match = `${request.method} ${pathname}`.match(`^${route.replaceAll("*", "([^/]+)")}$`);
    if (match) return handle(call, ...match.slice(1));
  }
  throw new Refusal(404, `Cannot ${request.method} ${pathname}`);
}

const server = createServer(settings.tls, async (request, response) => {
  response.setHeader("content-type", "application/json");
  try {
    response.end(JSON.stringify(await answer(request)));
  } catch (error) {
    const statusCode = error instanceof Refusal ? error.status : 500;
    const message = error instanceof Error ? error.message : String(error);
    /** @type {import("@daytona/toolbox-api-client").ErrorResponse} */
    const problem = { statusCode, message, path: request.url ?? "", timestamp: new Date().toISOString() };
    response.writeHead(statusCode).end(JSON.stringify({ ...problem, error: STATUS_CODES[statusCode] }));
  }
});

server.on("upgrade", (request, caller) => {
  counts.dials += 1;
  caller.on("error", () => {});
  /** @param {number} status */
  const refuse = (status) => caller.end(`HTTP/1.1 ${status} ${STATUS_CODES[status]}\r\ncontent-length: 0\r\n\r\n`);
  const [, id, port, path] = request.url?.match(/^\/preview\/([^/]+)\/(\d+)(\/.*)$/) ?? [];
  const sandbox = existing().find(({ record }) => record.id === id);
  const { "x-daytona-preview-token": token, ...headers } = request.headers;
  if (faults.previewIsDown) return refuse(503);
  if (!sandbox || token !== sandbox.previewToken) return refuse(401);
  if (sandbox.record.state !== "started") return refuse(400);

  const inner = connect({ host: "127.0.0.1", port: Number(port), noDelay: true });
  inner.once("error", () => (inner.bytesRead ? caller.destroy() : refuse(502)));
  const lines = Object.entries(headers).map(([name, value]) => `${name}: ${value}\r\n`);
  inner.write(`GET ${path} HTTP/1.1\r\n${lines.join("")}\r\n`);
  caller.pipe(inner).pipe(caller);
  tunnels.add(caller);
  caller.once("close", () => tunnels.delete(caller) && inner.destroy());
});
server.listen(settings.listen, () => console.log("listening"));
