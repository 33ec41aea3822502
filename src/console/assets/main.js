// Signing in, the frame around the pages, and which page is shown.

import { isOperator, isOutage, notices, session, signIn, signOut } from "./api.js";
import { decisionsPage } from "./decisions.js";
import { fill, h } from "./dom.js";
import { runPage } from "./run.js";
import { runsPage } from "./runs.js";
import { serversPage } from "./servers.js";
import { empty, field, form } from "./widgets.js";

const THEME = "holdover.theme";
const brand = () => [h("img", { src: "icon.svg", alt: "", width: 26, height: 26 }), "Holdover"];
const offline = h("div", { class: "offline", role: "status" });
let leaving = new AbortController();

function signInPage() {
  const token = h("input", { type: "password", required: true, autocomplete: "current-password" });
  const signInForm = form(
    "card stack",
    () => signIn(token.value),
    h("h1", { class: "brand" }, brand()),
    field("Token", token),
    h("p", { class: "muted" }, "The operator's ", h("code", {}, "HOLDOVER_TOKEN"), ", or a company's token."),
    h("button", { class: "primary" }, "Sign in"),
  );
  document.title = "Sign in · Holdover";
  fill(document.body, h("main", { class: "sign-in" }, signInForm));
  token.focus();
}

function switchTheme() {
  const root = document.documentElement.dataset;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  root.theme = (root.theme || system) === "dark" ? "light" : "dark";
  // Going back to the system's theme goes back to following it.
  if (root.theme === system) root.theme = "";
  localStorage.setItem(THEME, root.theme);
}

/** @param {string} section */
function navigation(section) {
  const names = ["Runs", "Decisions", ...(isOperator() ? ["Servers"] : [])];
  const links = names.map((name) => {
    const own = name.toLowerCase();
    return h("a", { href: `#/${own}`, "aria-current": own === section && "page" }, name);
  });
  const who = `${session()?.company ?? "Operator"}${session()?.read_only ? " (read-only)" : ""}`;
  return h(
    "header",
    { class: "side" },
    h("a", { class: "brand", href: "#/runs" }, brand()),
    h("nav", { "aria-label": "Pages" }, links),
    h(
      "div",
      { class: "account" },
      h("span", {}, who),
      h("button", { click: switchTheme }, "Theme"),
      h("button", { click: signOut }, "Sign out"),
    ),
  );
}

function show() {
  leaving.abort();
  leaving = new AbortController();
  if (!session()) return signInPage();

  const [, section = "runs", id, query] = /^#\/(\w+)(?:\/([\w-]+))?(?:\?(.*))?$/.exec(location.hash) ?? [];
  const failure = h("p", { class: "failure", role: "alert" });
  /** @type {import("./dom.js").Page} */
  const page = {
    signal: leaving.signal,
    query: new URLSearchParams(query),
    complain: (error) => fill(failure, error instanceof Error && !isOutage(error) && error.message),
  };
  const pages = new Map([
    // The id comes from a link, and goes into the paths of requests.
    ["runs", () => (id ? runPage(page, encodeURIComponent(id)) : runsPage(page))],
    ["decisions", () => decisionsPage(page)],
    ["servers", () => serversPage(page)],
  ]);
  const content = pages.get(section)?.() ?? [h("h1", {}, "Not found"), empty("There is no such page.")];
  const main = h("main", { tabindex: -1 }, failure, content);
  document.title = `${main.querySelector("h1")?.textContent} · Holdover`;
  document.body.classList.toggle("read-only", session()?.read_only);
  fill(document.body, navigation(section), main, offline);
  main.focus();
  scrollTo(0, 0);
}

document.documentElement.dataset.theme = localStorage.getItem(THEME) ?? "";
notices.addEventListener("online", () => fill(offline));
notices.addEventListener("offline", () => offline.hasChildNodes() || fill(offline, "Reconnecting to a server…"));
notices.addEventListener("session", show);
addEventListener("hashchange", show);
show();
