// An ACP agent that does what real ones will not do on cue. Its prompt is a list of `steps`.
// It notes each of its starts and turns in its workspace, and keeps its sessions in its home.

import { spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import fs from "node:fs";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";

/** @typedef {Record<string, any>} Json */

/** One end of a JSON-RPC connection. */
class Peer {
  /** @type {Map<number, (reply: Json) => void>} */
  waiting = new Map();
  lastId = 0;

  /**
   * @param {NodeJS.ReadableStream} input
   * @param {NodeJS.WritableStream} output
   * @param {Record<string, (params: Json) => unknown>} methods
   */
  constructor(input, output, methods) {
    this.output = output;
    this.lines = createInterface({ input }).on("line", async (line) => {
      const { id, method, params, ...reply } = JSON.parse(line);
      if (method === undefined) return this.waiting.get(id)?.(reply);
      try {
        const result = await methods[method](params);
        if (id !== undefined) await this.send({ id, result });
      } catch (error) {
        await this.send({ id, error: { code: -32603, message: String(error) } });
      }
    });
  }

  /** @param {Json} message */
  async send(message) {
    const line = `${JSON.stringify({ jsonrpc: "2.0", ...message })}\n`;
    if (!this.output.write(line)) await once(this.output, "drain");
  }

  /** @type {(method: string, params: Json) => Promise<Json>} */
  request(method, params) {
    void this.send({ id: ++this.lastId, method, params });
    return new Promise((resolve) => this.waiting.set(this.lastId, resolve));
  }
}

/** @type {Json} */
let session = {};
/** @type {Json} */
let reply = {};
/** @type {Peer} */
let tools;
/** @type {import("node:child_process").ChildProcessByStdio<import("node:stream").Writable, import("node:stream").Readable, null>} */
let bridge;
/** @type {(text: string) => void} */
let onSteer = () => {};
let model = "small";
let mode = "careful";

const memory = () => `${process.env.HOME}/${session.sessionId}`;
/** @param {Json} update */
const update = (update) =>
  client.send({ method: "session/update", params: { sessionId: session.sessionId, update } });
/** @type {(text: string, sessionUpdate?: string) => Promise<void>} */
const say = (text, sessionUpdate = "agent_message_chunk") =>
  update({ sessionUpdate, messageId: randomUUID(), content: { type: "text", text } });

function choices() {
  const options = ["small", "large"].map((value) => ({ value, name: value }));
  const select = { id: "model", name: "Model", category: "model", type: "select" };
  const availableModes = ["careful", "bold"].map((id) => ({ id, name: id }));
  return {
    configOptions: [{ ...select, currentValue: model, options }],
    modes: { currentModeId: mode, availableModes },
  };
}

async function connectTools() {
  const [{ command, args }] = session.mcpServers;
  bridge = spawn(command, args, { stdio: ["pipe", "pipe", "inherit"] });
  tools = new Peer(bridge.stdout, bridge.stdin, {});
  const clientInfo = { name: "fake", version: "1" };
  await tools.request("initialize", { protocolVersion: "2025-06-18", capabilities: {}, clientInfo });
  await tools.send({ method: "notifications/initialized" });
}

/** @type {(name: string, input: Json) => Promise<Json>} */
const call = (name, input) => tools.request("tools/call", { name, arguments: input });

/** @param {string} kind */
function ask(kind) {
  const toolCall = { toolCallId: randomUUID(), title: `Do ${kind}`, kind, rawInput: { path: "a" } };
  const kinds = ["allow_always", "allow_once", "reject_always", "reject_once"];
  const options = kinds.map((kind) => ({ optionId: kind, name: kind, kind }));
  const { sessionId } = session;
  return client.request("session/request_permission", { sessionId, toolCall, options });
}

/** Each is given the words after its name. @type {Record<string, (...words: string[]) => unknown>} */
const steps = {
  text: (...words) => say(words.join(" ")),
  think: (...words) => say(words.join(" "), "agent_thought_chunk"),
  update: (...json) => update(JSON.parse(json.join(" "))),
  reply: (...json) => (reply = { ...reply, ...JSON.parse(json.join(" ")) }),
  touch: (name) => fs.writeFileSync(name, ""),
  async gate(name) {
    while (!fs.existsSync(name)) await sleep(10);
  },
  history: () => say(fs.readFileSync(memory(), "utf8")),
  settings: () => say(JSON.stringify({ model, mode, ...session })),
  steered: async () => say(await new Promise((resolve) => (onSteer = resolve))),
  /** Answers each steer with an error of so many bytes. */
  "refuse-steers"(bytes) {
    onSteer = () => {
      throw new Error("x".repeat(Number(bytes)));
    };
  },
  async tool(name, json = "{}") {
    await say((await call(name, JSON.parse(json))).result.content[0].text);
  },
  bulk: (name, bytes) => steps.tool(name, JSON.stringify({ text: "x".repeat(Number(bytes)) })),
  "begin-tool": (name, json = "{}") => void call(name, JSON.parse(json)),
  "abandon-tool": () =>
    tools.send({ method: "notifications/cancelled", params: { requestId: tools.lastId } }),
  /** Gives up on its calls by starting the MCP server again. */
  async reconnect() {
    bridge.kill();
    await once(bridge, "exit");
    await connectTools();
  },
  async ask(kind) {
    const { outcome } = (await ask(kind)).result;
    await say(outcome.optionId ?? outcome.outcome);
  },
  "begin-ask": (kind) => void ask(kind),
  "abandon-ask": () =>
    client.send({ method: "$/cancel_request", params: { requestId: client.lastId } }),
  /** Says so many messages of 64 KiB, and keeps their count as the size of a file. */
  async flood(count) {
    for (let said = 0; said < Number(count); said++) {
      await say("x".repeat(65536));
      fs.appendFileSync("flooded", ".");
    }
  },
  /** Prints a variable as diagnostics, after so many other lines. */
  async leak(name, lines = "0") {
    const text = `${`${"noise ".repeat(100)}\n`.repeat(Number(lines))}key=${process.env[name]}\n`;
    await new Promise((written) => process.stderr.write(text, written));
  },
  /** Leaves an orphan in a session of its own, which ignores SIGTERM. */
  async daemon() {
    const script = "(trap '' TERM; exec sleep 1000) &";
    await once(spawn("/bin/sh", ["-c", script], { detached: true, stdio: "ignore" }), "exit");
  },
};

const client = new Peer(process.stdin, process.stdout, {
  initialize: () => ({
    protocolVersion: 1,
    agentCapabilities: { loadSession: true, mcpCapabilities: { http: true } },
    _meta: { steering: { supported: true } },
  }),
  async "session/new"(params) {
    if (fs.existsSync("long-id")) return { sessionId: "x".repeat(3_000_000) };
    session = { ...params, sessionId: randomUUID() };
    fs.writeFileSync(memory(), "");
    await connectTools();
    return { sessionId: session.sessionId, ...choices() };
  },
  async "session/load"(params) {
    session = params;
    const history = fs.readFileSync(memory(), "utf8");
    if (history) await say(`replayed: ${history}`);
    await connectTools();
    return choices();
  },
  "session/set_config_option"({ value }) {
    // Like some real agents, it quietly keeps its model if it does not know the one it is given.
    if (value === "large") model = value;
    return choices();
  },
  "session/set_mode"({ modeId }) {
    mode = modeId;
    return {};
  },
  "_session/steering"({ prompt }) {
    onSteer(prompt[0].text);
    return { outcome: "injected" };
  },
  "session/cancel": () => {},
  async "session/prompt"({ prompt: [{ text }] }) {
    fs.appendFileSync("turns", ".");
    reply = { stopReason: "end_turn" };
    for (const step of text.split("</context>").at(-1).split(";")) {
      const [name, ...words] = step.trim().split(/\s+/);
      await steps[name](...words);
    }
    fs.appendFileSync(memory(), text);
    return reply;
  },
});
client.lines.on("close", () => process.exit());
fs.appendFileSync("starts", ".");
