// Takes Daytona's own TypeScript client through each call that Holdover makes, and through errors
// and pages. Its only argument is its settings, as JSON. It exits with 0 if all is as documented.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createRequire } from "node:module";
import { join } from "node:path";

/** @type {{ installed: string, apiUrl: string, apiKey: string, port: number }} */
const { installed, apiUrl, apiKey, port } = JSON.parse(process.argv[2] ?? "");
const load = createRequire(join(installed, "package.json"));
/** @type {typeof import("@daytona/sdk")} */
const sdk = load("@daytona/sdk");
/** @type {typeof import("@daytona/toolbox-api-client")} */
const toolbox = load("@daytona/toolbox-api-client");
const WebSocket = load("ws");

/** @param {string} apiKey */
const client = (apiKey) => new sdk.Daytona({ apiUrl, apiKey, target: "eu", useDeprecatedPolling: true });
const daytona = client(apiKey);

const sandbox = await daytona.create({ name: "first", labels: { batch: "a" }, autoStopInterval: 20 });
assert.deepEqual([sandbox.state, sandbox.target, sandbox.autoStopInterval], ["started", "eu", 20]);
await assert.rejects(daytona.create({ name: "first" }), sdk.DaytonaConflictError);
await assert.rejects(daytona.get("nobody"), sdk.DaytonaNotFoundError);
await assert.rejects(client("wrong").get("first"), sdk.DaytonaAuthenticationError);

for (const [name, batch] of Object.entries({ second: "a", other: "b", third: "a" })) {
  await daytona.create({ name, labels: { batch } });
}
const names = [];
for await (const found of daytona.list({ labels: { batch: "a" }, limit: 2 })) names.push(found.name);
assert.deepEqual(names, ["first", "second", "third"]);

await sandbox.setAutostopInterval(30);
await sandbox.setAutoDeleteInterval(45);
await sandbox.refreshActivity();
const again = await daytona.get("first");
assert.deepEqual([again.id, again.autoStopInterval, again.autoDeleteInterval], [sandbox.id, 30, 45]);

await sandbox.fs.uploadFile(Buffer.from("one "), "notes/a");
const basePath = `${sandbox.toolboxProxyUrl}/${sandbox.id}`;
const baseOptions = { headers: { authorization: `Bearer ${apiKey}` } };
const files = new toolbox.FileSystemApi(new toolbox.Configuration({ basePath, baseOptions }));
await files.uploadFile("notes/b", new File(["two "], "b"));
const done = await sandbox.process.executeCommand('cat a b; echo "$WORD" >&2; exit 3', "notes", { WORD: "three" });
assert.deepEqual([done.exitCode, done.result], [3, "one two three\n"]);
await assert.rejects(sandbox.process.executeCommand("sleep 600", undefined, undefined, 1), { statusCode: 408 });

const echo = `new (require("ws").Server)({ host: "127.0.0.1", port: ${port} }, () => console.log("up"))
  .on("connection", (socket, request) => socket.send(request.url))`;
const serve = '(setsid "$NODE" -e "$ECHO" </dev/null 2>&1 &) | head -n 1';
const variables = { NODE: process.execPath, NODE_PATH: join(installed, "node_modules"), ECHO: echo };
assert.equal((await sandbox.process.executeCommand(serve, undefined, variables, 100)).result, "up\n");
const preview = await sandbox.getPreviewLink(port);
/** @param {string} token */
const dial = (token) => new WebSocket(`${preview.url}/path`, { headers: { "x-daytona-preview-token": token } });
assert.equal(String((await once(dial(preview.token), "message"))[0]), "/path");
await assert.rejects(once(dial("wrong"), "message"), /401/);

await sandbox.stop();
await assert.rejects(sandbox.process.executeCommand("true"), { statusCode: 400 });
await sandbox.start();
assert.equal((await sandbox.process.executeCommand("cat notes/a")).result, "one ");
await assert.rejects(once(dial(preview.token), "message"), /502/);

await sandbox.delete(60, true);
await assert.rejects(daytona.get("first"), sdk.DaytonaNotFoundError);
