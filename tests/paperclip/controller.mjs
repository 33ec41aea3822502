// Starts one turn under Paperclip's own file-backed controller, and serves it until it is killed.
// Its only argument is its settings, as JSON.

import { spawn } from "node:child_process";
import { appendFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";

/**
 * @typedef {typeof import("paperclip/control-plane/durable-prp-control-plane.js")} Paperclip
 * @typedef {object} Settings
 * @property {string} package The directory of Paperclip's Runner package.
 * @property {string} directory Gets `controller/`, `runner/` and `calls`, which lists each call.
 * @property {{ host: string, port: number }} listen
 * @property {string} connectUrl Where the Runner dials, which leads to `listen`.
 * @property {ConstructorParameters<Paperclip["DurablePrpControlPlane"]>[0]["identity"]} identity
 * @property {[string, ...string[]]} runner The command that starts the Runner.
 * @property {boolean} detached Whether the Runner leads a session of its own.
 * @property {Record<string, string>} environment The Runner's.
 * @property {Record<string, unknown>} prepare The payload of `run.prepare`.
 * @property {string} prompt
 */

/** @type {Settings} */
const settings = JSON.parse(process.argv[2] ?? "");
const { directory, identity, connectUrl } = settings;
/** @type {Paperclip} */
const paperclip = await import(join(settings.package, "control-plane/durable-prp-control-plane.js"));

const build = { runnerVersion: "0.3.0", runnerDigest: `sha256:${"ab".repeat(32)}` };
const controller = new paperclip.DurablePrpControlPlane({
  stateDirectory: join(directory, "controller"),
  identity,
  expectedRunnerVersion: build.runnerVersion,
  expectedRunnerDigest: build.runnerDigest,
  connectionLeaseTtlMs: 3_600_000,
  // A call whose input has `hang` takes effect, and is never answered.
  onSemanticToolInput: ({ operationId, input }) => {
    appendFileSync(join(directory, "calls"), `${operationId}\n`);
    const hangs = typeof input === "object" && input !== null && "hang" in input;
    return hangs ? new Promise(() => {}) : Promise.resolve({ result: { by: "paperclip" } });
  },
});
controller.queueCommand("run.prepare", settings.prepare);
controller.queueCommand("session.open");
controller.queueCommand("turn.start", { text: settings.prompt });

const server = createServer().on("upgrade", (request, socket, head) => {
  controller.handleUpgrade(request, socket, new URL(connectUrl).pathname, Buffer.from(head));
});
server.listen(settings.listen, () => {
  paperclip.spawnRunner({
    ...build,
    connectUrl,
    identity,
    stateDirectory: join(directory, "runner"),
    ticket: controller.issueBootstrapTicket(60_000),
    maxOutboxBytes: 16 << 20,
    p0ReserveBytes: 1 << 20,
    maxRuntimeMs: 0,
    reconnectGraceMs: 420_000,
    // The Runner may need a loader in front of it.
    processLauncher: ({ args, environment }) => {
      const [program, ...first] = settings.runner;
      const child = spawn(program, [...first, ...args], {
        env: { ...environment, ...settings.environment },
        detached: settings.detached,
        stdio: "ignore",
      });
      return { child, completion: new Promise(() => {}) };
    },
  });
});
