// The login, other origins, and agent text that looks like markup: all under a path prefix.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer, request } from "node:http";
import { api, button, given, openGate, play, says, signIn, start, words } from "./stage.mjs";

const PREFIX = "/some/prefix";
const MARKUP = '<img src=x onerror="window.ran=1"></div><script>window.ran=1</script>&amp;';

/**
 * @param {URL} address
 * @param {import("node:http").RequestListener} handler
 */
async function serve({ hostname, port }, handler) {
  const server = createServer(handler).listen(Number(port), hostname).unref();
  await once(server, "listening");
  return `http://${hostname}:${/** @type {import("node:net").AddressInfo} */ (server.address()).port}`;
}

// An app's page, which Holdover allows as an origin. It differs from the console's only in its port,
// so the browser counts the two as one site and sends the cookie from both.
const app = await serve(new URL(given.app), (_, reply) => reply.setHeader("Content-Type", "text/html").end("<output></output>"));
/** @type {{path?: string, cookie?: string, status?: number}[]} */
const passed = [];
const proxy = await serve(new URL(`http://${new URL(app).hostname}:0`), (asked, reply) => {
  const { method, headers, url = "" } = asked;
  if (!url.startsWith(`${PREFIX}/`)) return void reply.writeHead(404).end();
  const path = url.slice(PREFIX.length);
  const onward = request(`${given.url}${path}`, { method, headers, agent: false }, (answer) => {
    passed.push({ path, cookie: headers.cookie, status: answer.statusCode });
    answer.pipe(reply.writeHead(answer.statusCode ?? 502, answer.headers));
  });
  reply.on("close", () => onward.destroy());
  asked.pipe(onward.on("error", () => reply.destroy()));
});
const url = `${proxy}${PREFIX}`;

await play(async (page) => {
  const input = JSON.stringify({ note: `${MARKUP}\u202e`, id: 1 }).replace("1}", "9007199254740993}");
  const text = JSON.stringify(MARKUP);
  const run = await start(`text ${text}; activity ${text}; tool refund ${input}; gate end; finish ${text}`, { task: MARKUP });
  const own = await start("say 30 gate rest after 10", { company: "acme", task: "acme's own" });

  // A link to a run leads to it once the right token is given, and no script can read that token.
  await page.goto(`${url}/console/#/runs/${run}`);
  await signIn(page, "wrong");
  await page.getByRole("alert").getByText("unknown").waitFor();
  await signIn(page, given.token);
  await says(page, "Waiting for an answer");
  const readable = await page.evaluate(() => JSON.stringify([document.cookie, localStorage, sessionStorage]));
  const [cookie, ...others] = await page.context().cookies();
  assert.ok(!`${readable}${cookie.value}`.includes(given.token) && !readable.includes(cookie.value));
  assert.deepEqual([cookie.path, cookie.httpOnly, cookie.sameSite, others], [PREFIX, true, "Strict", []]);

  assert.equal(await page.getByRole("heading", { level: 1 }).textContent(), MARKUP);
  await page.locator(".talk summary", { hasText: MARKUP }).first().waitFor();
  assert.equal(await page.locator(".message.agent .prose").textContent(), MARKUP);
  assert.match(await page.locator(".decision pre").innerText(), /&amp;\\u202e",\s+"id": 9007199254740993/);
  await button(page, "Approve").click();

  const foreign = await page.context().newPage();
  await foreign.goto(app);
  const stop = `${url}/v1/runs/${run}/stop`;
  const outcomes = await foreign.evaluate(async ([url, stop]) => {
    const attempts = await Promise.allSettled([
      fetch(stop, { method: "POST", mode: "no-cors", credentials: "include" }),
      fetch(stop, { method: "POST", credentials: "include", headers: { "Holdover-Console": "guess" } }),
      fetch(`${url}/v1/runs`, { credentials: "include" }),
    ]);
    const frame = Object.assign(document.createElement("iframe"), { src: `${url}/console/` });
    await new Promise((loaded) => document.body.append(Object.assign(frame, { onload: loaded })));
    return attempts.map(({ status }) => status);
  }, [url, stop]);
  assert.deepEqual(outcomes, ["fulfilled", "rejected", "rejected"]);
  const stops = passed.filter((asked) => asked.path?.endsWith("/stop") && asked.cookie);
  assert.deepEqual(stops.map(({ status }) => status), [401]);
  assert.ok(!foreign.frames()[1].url().startsWith(url), "the console was framed");

  // With a view token the same page follows a run, and gets another when the first has expired.
  let tokens = 0;
  await foreign.exposeFunction("token", async () => {
    if (++tokens === 2) await openGate("rest");
    return (await api("POST", `/v1/runs/${own}/view-tokens`, { seconds: tokens === 1 ? 3 : 900 })).token;
  });
  const followed = await foreign.evaluate(`(async () => {
    const { Conversation, follow } = await import("${url}/console/follow.js");
    const conversation = new Conversation();
    for await (const event of follow({ url: "${url}", run: "${own}", token })) conversation.add(event);
    const refusal = await follow({ url: "${url}", run: "${run}", token }).next().catch((error) => error.status);
    return [conversation.messages[1].text, refusal];
  })()`);
  assert.deepEqual(followed, [words(30), 404]);
  await foreign.close();

  await openGate("end");
  await says(page, "Done");
  await page.getByRole("navigation", { name: "Pages" }).getByRole("link", { name: "Runs" }).click();
  await page.getByRole("link", { name: MARKUP }).waitFor();
  assert.equal(await page.evaluate("window.ran"), undefined);
  assert.equal(await page.locator("main :is(img, script)").count(), 0);

  // A company's session has that company's runs, and ends with its token.
  await button(page, "Sign out").click();
  await page.getByLabel("Token").waitFor();
  assert.deepEqual(await page.context().cookies(), []);
  const { id, token } = await api("POST", "/v1/admin/tokens", { company: "acme", access: "read" });
  await signIn(page, token);
  await page.getByRole("link", { name: "acme's own" }).waitFor();
  assert.equal(await page.locator("tbody tr").count(), 1);
  assert.equal(await button(page, "Start a run").or(page.getByRole("link", { name: "Servers" })).count(), 0);
  await api("DELETE", `/v1/admin/tokens/${id}`);
  await page.getByLabel("Token").waitFor();
});
