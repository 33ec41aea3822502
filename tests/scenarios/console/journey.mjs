// A run from its start to its follow-up, on a page that is loaded once while its server is killed.

import assert from "node:assert/strict";
import { api, backstage, button, given, openGate, play, says, signIn, words } from "./stage.mjs";

await play(async (page) => {
  let loads = 0;
  page.on("load", () => loads++);
  page.on("request", (request) => assert.equal(new URL(request.url()).origin, given.url));
  await page.goto(given.url);
  await signIn(page, given.token);

  await button(page, "Start a run").click();
  const script = 'ask; echo; tool charge {"cents":500}; pace 5; say 60 gate rest after 20; usage 1200 34; finish All said.';
  await page.getByLabel("Prompt").fill(script);
  await page.getByRole("dialog").getByLabel("Task").fill("colours");
  await page.keyboard.press("Enter");

  await says(page, "Waiting for an answer");
  await page.getByRole("radio", { name: "Red" }).focus();
  await page.keyboard.press("ArrowDown");
  await page.keyboard.press("Enter");
  const said = page.locator(".message.agent .prose");
  await said.getByText("w19").waitFor();
  assert.deepEqual(await said.allTextContents(), ['{"selectedOptionIds":["option-2"]}', words(20)]);
  const first = (await api("GET", "/readyz")).server;
  await page.getByLabel("Message").fill("history");

  // A hidden tab gives up its stream, and takes it up where it was.
  /** @param {boolean} hidden */
  const hide = (hidden) => {
    Object.defineProperty(document, "hidden", { value: hidden, configurable: true });
    document.dispatchEvent(new Event("visibilitychange"));
  };
  await Promise.all([page.waitForEvent("requestfailed", (it) => it.url().includes("/events")), page.evaluate(hide, true)]);
  await Promise.all([page.waitForResponse(/events\?after=/), page.evaluate(hide, false)]);

  await backstage("kill");
  await page.getByRole("status").getByText("Reconnecting").waitFor();
  await openGate("rest");
  await backstage("serve");
  await says(page, "Done");
  await said.getByText("w59").waitFor();
  assert.deepEqual((await said.allTextContents()).slice(1), [words(60)]);
  await page.getByText("Reconnecting").waitFor({ state: "detached" });

  const second = (await api("GET", "/readyz")).server;
  const owners = page.getByRole("region", { name: "Ownership" }).locator("code");
  await owners.nth(1).waitFor();
  assert.deepEqual(await owners.allTextContents(), [first.slice(-8), second.slice(-8)]);

  await page.getByRole("tab", { name: "Output" }).focus();
  await page.keyboard.press("ArrowRight");
  await page.getByRole("tabpanel", { name: "Tool calls" }).getByText("charge").click();
  await page.getByRole("tabpanel").getByText('"did"').waitFor();
  await page.getByRole("tab", { name: "Usage" }).click();
  await page.getByRole("row", { name: "Total 1,200 34" }).waitFor();
  await page.getByRole("tab", { name: "Events" }).click();
  await page.getByLabel("Filter events").fill('"generation":2');
  await page.getByRole("tabpanel").locator("details:visible", { hasText: /^[\d:]+owner/ }).click();
  await page.getByRole("tabpanel").locator("pre", { hasText: second }).waitFor();

  // What was typed before the kill is still there.
  await page.getByRole("tab", { name: "Output" }).click();
  await button(page, "Send follow-up").click();
  await says(page, "Ended without a report");
  await said.getByText("All said.").waitFor();
  assert.deepEqual(await said.allTextContents(), [JSON.stringify([script])]);
  assert.equal((await api("GET", "/v1/runs?task=colours")).runs.length, 2);
  assert.equal(loads, 1);
}, { locale: "en-US" });
