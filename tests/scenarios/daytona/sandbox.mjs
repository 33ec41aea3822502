// One sandbox of the stand-in. While it is started it is a pid namespace. It shares the network and
// the file system, so the one path `home` leads to the disk of the sandbox that was started last.

import { spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { mkdirSync, readFileSync, rmSync, symlinkSync } from "node:fs";
import { join } from "node:path";

/**
 * @typedef {import("@daytona/api-client").Sandbox} SandboxRecord
 * @typedef {import("@daytona/api-client").SandboxState} State
 * @typedef {{ disks: string, home: string, url: string }} Surroundings
 */

const MINUTE = 60_000;
const INIT = "echo; while :; do sleep 3600 & wait; done";

/** Tests put it forward, so that minutes take no time. */
export const clock = { ahead: 0, now: () => Date.now() + clock.ahead };

export class Sandbox {
  previewToken = randomUUID();
  lastActivity = clock.now();
  stoppedAt = clock.now();
  /** @type {import("node:child_process").ChildProcess | undefined} */
  #namespace;

  /**
   * @param {import("@daytona/api-client").CreateSandbox} wanted
   * @param {Surroundings} surroundings
   */
  constructor(wanted, { disks, home, url }) {
    const id = randomUUID();
    this.disk = join(disks, id);
    this.home = home;
    mkdirSync(this.disk);
    /** @type {SandboxRecord} */
    this.record = {
      id,
      organizationId: "organization",
      name: wanted.name ?? id,
      snapshot: wanted.snapshot ?? "daytona-small",
      user: "daytona",
      env: wanted.env ?? {},
      labels: wanted.labels ?? {},
      public: wanted.public ?? false,
      networkBlockAll: false,
      kvm: false,
      target: wanted.target ?? "us",
      cpu: 1,
      gpu: 0,
      memory: 1,
      disk: 3,
      state: "creating",
      autoStopInterval: wanted.autoStopInterval ?? 15,
      autoDeleteInterval: wanted.autoDeleteInterval ?? -1,
      toolboxProxyUrl: `${url}/toolbox`,
    };
  }

  async boot() {
    rmSync(this.home, { force: true });
    symlinkSync(this.disk, this.home);
    const flags = ["--pid", "--fork", "--mount-proc", "--kill-child"];
    const namespace = spawn("unshare", [...flags, "bash", "-c", INIT]);
    this.#namespace = namespace;
    await once(namespace.stdout, "data");
    this.lastActivity = clock.now();
    this.record.state = "started";
  }

  /** @param {"stopped" | "destroyed"} state */
  async halt(state) {
    this.record.state = state === "stopped" ? "stopping" : "destroying";
    if (this.#namespace) {
      // The kernel ends all the others before this one is seen to exit.
      process.kill(this.#init(), "SIGKILL");
      await once(this.#namespace, "exit");
      this.#namespace = undefined;
    }
    if (state === "destroyed") rmSync(this.disk, { recursive: true });
    this.stoppedAt = clock.now();
    this.record.state = state;
  }

  /** Applies the auto-stop and the auto-delete. */
  async age() {
    const { state, autoStopInterval = 0, autoDeleteInterval = -1 } = this.record;
    const stopsAt = this.lastActivity + autoStopInterval * MINUTE;
    if (state === "started" && autoStopInterval > 0 && stopsAt <= clock.now()) {
      await this.halt("stopped");
      this.stoppedAt = stopsAt;
    }
    const goesAt = this.stoppedAt + autoDeleteInterval * MINUTE;
    if (this.record.state === "stopped" && autoDeleteInterval >= 0 && goesAt <= clock.now()) {
      await this.halt("destroyed");
    }
  }

  /**
   * Gives nothing if the command outlasts its timeout.
   * @param {import("@daytona/toolbox-api-client").ExecuteRequest} request
   * @param {Buffer} [input]
   */
  async execute({ command, cwd, envs, timeout = 10 }, input) {
    const enter = ["--target", String(this.#init()), "--pid", "--mount"];
    const script = 'cd && cd "$0" && exec sh -c "$1" 2>&1';
    const child = spawn("nsenter", [...enter, "sh", "-c", script, cwd ?? ".", command], {
      env: { ...process.env, HOME: this.disk, ...this.record.env, ...envs },
      timeout: timeout * 1000,
    });
    child.stdin.on("error", () => {}).end(input);
    let result = "";
    child.stdout.setEncoding("utf8").on("data", (text) => (result += text));
    const [exitCode] = await Promise.race([once(child, "close"), timedOut(child)]);
    return exitCode === null ? undefined : { exitCode, result };
  }

  /**
   * @param {string} path
   * @param {Buffer} bytes
   */
  async write(path, bytes) {
    const command = 'mkdir -p "$(dirname "$FILE")" && cat >"$FILE"';
    const written = await this.execute({ command, envs: { FILE: path }, timeout: 600 }, bytes);
    return written?.exitCode === 0;
  }

  #init() {
    const pid = this.#namespace?.pid;
    const init = Number(readFileSync(`/proc/${pid}/task/${pid}/children`, "utf8"));
    // A signal for pid 0 would go to the tests' whole process group.
    if (!init) throw new Error(`the first process of sandbox ${this.record.id} has exited`);
    return init;
  }
}

/**
 * What a command has started may keep its output open after it was ended.
 * @param {import("node:child_process").ChildProcess} child
 * @returns {Promise<[null]>}
 */
function timedOut(child) {
  return new Promise((resolve) => child.once("exit", () => child.killed && resolve([null])));
}
