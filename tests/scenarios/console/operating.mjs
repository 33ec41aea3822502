// Each reason for which a run stands still, and its button, on a phone.

import assert from "node:assert/strict";
import { api, backstage, button, confirm, given, play, says, signIn, start } from "./stage.mjs";

const viewport = { width: 360, height: 740 };

await play(async (page) => {
  const fits = async () => assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), viewport.width);
  await page.goto(`${given.url}/console`);
  await signIn(page, given.token);

  await backstage("fail the next call");
  const held = await start("tool charge; echo; steered; hang", { task: "x".repeat(200) });
  await page.getByRole("link", { name: "Held 1" }).click();
  await page.getByText("Tool outcome unknown").waitFor();
  await fits();
  await page.getByRole("link", { name: "xxx" }).click();
  await says(page, "Held: tool outcome unknown");
  await fits();
  await button(page, "It happened").click();
  await page.getByLabel("Result").fill('{"id": 9007199254740993}');
  await page.keyboard.press("Control+Enter");
  await page.locator(".message.agent").getByText('{"id":9007199254740993}').waitFor();

  // The steer arrives, and its reply is lost.
  await page.route("**/steer", (route) => route.fetch().then(() => route.abort()), { times: 1 });
  await page.getByLabel("Message").fill("turn left");
  await button(page, "Steer").click();
  await page.locator(".message.agent").getByText("turn left").waitFor();
  await page.locator(".composer textarea:placeholder-shown").waitFor();

  await page.getByLabel("Message").fill("tool refund; finish");
  await button(page, "Queue follow-up").click();
  await says(page, "Behind an earlier run of its task");
  const behind = page.url();
  await page.getByRole("link", { name: "Open that run" }).click();
  await page.waitForURL(`**/${held}`);
  await api("POST", "/v1/admin/pauses", { agent: "agent" });
  await api("POST", "/v1/admin/pauses", { company: "another" });
  await confirm(page, "Stop");
  await confirm(page, "Force stop");
  await says(page, "Stopped by operator");
  const { messages } = await api("GET", `/v1/runs/${held}/transcript`);
  assert.equal(messages.filter((/** @type {any} */ it) => it.role === "user" && it.text === "turn left").length, 1);

  await page.goto(behind);
  await says(page, "Paused");
  await confirm(page, "Lift the pause");
  assert.deepEqual((await api("GET", "/v1/admin/pauses")).pauses.map((/** @type {any} */ it) => it.company), ["another"]);
  await says(page, "Waiting for an answer");

  // The page talks to one server throughout. That one drains the other, and shows its takeover.
  await backstage("serve");
  await page.getByRole("link", { name: "Servers" }).click();
  const rows = page.locator("tbody tr");
  await rows.nth(1).waitFor();
  await confirm(page, "Drain", rows.nth(0));
  await rows.nth(0).getByText("Draining").waitFor();
  await page.getByRole("region", { name: "Takeovers" }).getByText(/^[1-9]\d* in the last hour/).waitFor();
  await page.getByRole("region", { name: "Checkpoint latency" }).getByText(/\d ms median/).waitFor();
  await fits();
  await button(rows.nth(0), "Resume").click();
  await rows.nth(0).getByText("Ready").waitFor();
  await confirm(page, "Drain", rows.nth(1));
  await rows.nth(1).getByText("Draining").waitFor();

  await page.getByRole("link", { name: "Decisions" }).click();
  await button(page, "Approve").click();
  await page.getByText("No run is waiting for an answer.").waitFor();
  await page.goto(behind);
  await says(page, "Done");
}, { viewport });
