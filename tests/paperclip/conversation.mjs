// Has Paperclip's own controller launch a Runner and take it through a turn, a cut connection and
// a warm follow-up. Its only argument is its settings, as JSON. It prints what the controller kept.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";

/**
 * @typedef {typeof import("paperclip/control-plane/durable-prp-control-plane.js")} Paperclip
 * @typedef {object} Settings
 * @property {string} package The directory of Paperclip's Runner package.
 * @property {string} directory Gets `controller/` and `runner/`, and is the agent's workspace.
 * @property {[string, ...string[]]} runner The command that starts the Runner.
 * @property {Record<string, string>} environment The Runner's.
 * @property {Record<string, unknown>} prepare The payload of `run.prepare`.
 * @property {[string, string]} prompts The first waits at the gate `rest` after a tool call.
 */

/** @type {Settings} */
const settings = JSON.parse(process.argv[2] ?? "");
/** @type {Paperclip} */
const paperclip = await import(join(settings.package, "control-plane/durable-prp-control-plane.js"));

/** @param {number} run */
const identity = (run) => ({
  runnerInstanceId: "runner-1",
  environmentLeaseId: "environment-1",
  normalizedSessionId: "session-1",
  runId: `run-${run}`,
  turnId: `turn-${run}`,
  itemId: `item-${run}`,
});
const build = { runnerVersion: "0.3.0", runnerDigest: `sha256:${"ab".repeat(32)}` };

/** @type {{ runId: string, eventType: string, payload: unknown }[]} */
const events = [];
/** @type {unknown[]} */
const calls = [];
const controller = new paperclip.DurablePrpControlPlane({
  stateDirectory: join(settings.directory, "controller"),
  identity: identity(1),
  expectedRunnerVersion: build.runnerVersion,
  expectedRunnerDigest: build.runnerDigest,
  connectionLeaseTtlMs: 3_600_000,
  // Only an event that fits Paperclip's schema gets here.
  onCommittedEvent: async ({ runId, sourceSeq, eventType, payload }) => {
    const isNew = sourceSeq > controller.store.state.ackedSourceSeq;
    if (isNew) events.push({ runId, eventType, payload });
  },
  onSemanticToolInput: async ({ operationId, input }) => {
    calls.push({ operationId, input });
    return { result: { by: "paperclip" } };
  },
});
await controller.start();

const [program, ...first] = settings.runner;
const runner = paperclip.spawnRunner({
  ...build,
  connectUrl: controller.connectUrl,
  identity: identity(1),
  stateDirectory: join(settings.directory, "runner"),
  ticket: controller.issueBootstrapTicket(60_000),
  maxOutboxBytes: 16 << 20,
  p0ReserveBytes: 1 << 20,
  maxRuntimeMs: 0,
  reconnectGraceMs: 420_000,
  lifecyclePolicy: { mode: "warm", idleTimeoutMs: 60_000 },
  processLauncher: ({ args, environment }) => {
    const env = { ...environment, ...settings.environment };
    const child = spawn(program, [...first, ...args], { env, stdio: ["ignore", "ignore", "inherit"] });
    const ended = once(child, "exit");
    return { child, completion: ended.then(([code, signal]) => ({ code, signal, stdout: "", stderr: "" })) };
  },
});

/**
 * @param {string} what
 * @param {() => boolean} holds
 */
async function until(what, holds) {
  const deadline = Date.now() + 100_000;
  while (!holds()) {
    if (runner.child.exitCode !== null || Date.now() > deadline) {
      throw new Error(`gave up waiting for ${what}, after ${events.map((it) => it.eventType)}`);
    }
    await setTimeout(10);
  }
}

/**
 * @param {string} type
 * @param {Record<string, unknown>} payload
 */
async function execute(type, payload = {}) {
  const { commandId } = controller.queueCommand(type, payload, undefined, true);
  await until(type, () => controller.getCommand(commandId)?.status !== "pending");
  const command = controller.getCommand(commandId);
  if (command?.status !== "completed") throw new Error(`${type}: ${JSON.stringify(command?.result)}`);
  return command.result?.result;
}

/**
 * @param {number} run
 * @param {string} type
 */
const event = (run, type) =>
  until(type, () => events.some((it) => it.runId === identity(run).runId && it.eventType === type));

await execute("run.prepare", settings.prepare);
const opened = await execute("session.open");
await execute("turn.start", { text: settings.prompts[0] });
await event(1, "semantic_tool.result");
const connectionsBeforeCut = controller.store.state.connectionCount;
controller.disconnectActiveRunner();
writeFileSync(join(settings.directory, "rest"), "");
await event(1, "run.terminal");
const reconnections = controller.store.state.connectionCount - connectionsBeforeCut;

await execute("session.snapshot", { quiesceForWarmAttach: true });
const connection = { mode: "connect", connectUrl: controller.connectUrl };
const attach = { ...settings.prepare, paperclipNextAuthority: { identity: identity(2), connection } };
controller.queueCommand("run.attach", attach, undefined, true);
await until("the move", () => controller.store.state.completedWarmTransition !== undefined);
const reopened = await execute("session.open");
await execute("turn.start", { text: settings.prompts[1] });
await event(2, "run.terminal");

controller.queueCommand("runner.suspend", {}, undefined, true);
const { code } = await runner.completion;
await controller.stop();
console.log(JSON.stringify({ events, calls, opened, reopened, reconnections, exit: code }));
