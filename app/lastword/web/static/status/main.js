// Wires the page: URL ─▶ source ─▶ views ─▶ patch, and again every few seconds.

import { download, explain } from "../shared/api.js";
import { byId, copyText, fill } from "../shared/dom.js";
import { header } from "../shared/header.js";
import { h, patch } from "../shared/view.js";
import { chartView } from "./chart.js";
import { clock } from "./format.js";
import { callerOptions, chips, listChoices, listTitle, streamList } from "./list.js";
import { baseUrls, figures, modelTable, welcome, windowLinks } from "./overview.js";
import { href, value } from "./place.js";
import { load, withCaptures } from "./source.js";
import { streamView } from "./stream.js";

const REFRESH_MS = 5000;
const VIEWS = ["welcome", "overview", "stream"];
const OWN_WORDS = {
  no_stream_log: {
    title: "The stream log is off",
    detail: "This page reads it. Set stream_log = true and restart, or use /metrics.",
  },
  database_unavailable: {
    title: "The database can't be used",
    detail: "Replies are still relayed, and counted in /metrics. The server's log has the cause.",
  },
  invalid_request: { title: "This address has a filter that can't be used" },
  unknown_stream: { title: "This stream is not in the log" },
};

const chart = chartView(byId("chart"));

let latest = 0; // the only load whose answer is still wanted
let timer;
let isPaused = false;
let shownQuery = null; // the URL's query that the view on show belongs to

/** Shows what the URL asks for. Resolves to whether it did. */
async function refresh({ byItself = false } = {}) {
  const mine = ++latest;
  clearTimeout(timer);
  const { data, error } = await find(byItself).then((data) => ({ data }), (error) => ({ error }));
  if (mine !== latest) return false;
  if (error ? isRetryable(error) : !data.stream) timer = setTimeout(tick, REFRESH_MS);
  if (error) {
    const keepsView = isRetryable(error) && shownQuery === location.search;
    if (!keepsView) reveal(null);
    patch(byId("notice"), notice(error, keepsView));
    return false;
  }
  patch(byId("notice"));
  if (data.stream && !value("stream")) history.replaceState(history.state, "", href({ stream: data.stream.id }));
  show(data, byItself);
  return true;
}

/** A search with one match opens it. */
async function find(byItself) {
  const data = await load();
  const found = !byItself && value("q") && !value("before") && data.page?.streams;
  return found?.length === 1 ? withCaptures(found[0]) : data;
}

function tick() {
  if (isPaused || document.hidden) timer = setTimeout(tick, REFRESH_MS / 5);
  else refresh({ byItself: true });
}

function show({ stream, captures, summary, page }, byItself) {
  function put(region, views) {
    const isHeld = region.toggleAttribute("data-held", byItself && wouldDisturb(region, views));
    if (!isHeld) patch(region, views);
  }
  const view = stream ? "stream" : summary.has_streams || value("q") ? "overview" : "welcome";
  if (view === "stream") put(byId("stream"), streamView(stream, captures));
  if (view === "welcome") put(byId("welcome"), welcome(summary));
  if (view === "overview") {
    patch(byId("windows"), windowLinks());
    patch(byId("updated"), `Updated ${clock(new Date(), { seconds: true })}`);
    patch(byId("list-title"), listTitle());
    patch(byId("chips"), chips());
    patch(byId("filters"), listChoices());
    if (!byItself || document.activeElement !== byId("caller")) patch(byId("caller"), callerOptions(summary));
    byId("caller").value = value("caller") ?? "";
    put(byId("base-urls"), baseUrls(summary.base_paths));
    put(byId("figures"), figures(summary));
    put(byId("chart"), chart(summary));
    put(byId("models"), modelTable(summary, page));
    put(byId("list"), streamList(page));
  }
  patch(byId("title"), stream ? "What happened to this reply?" : "Are answers whole?");
  document.title = `${stream ? `Stream ${stream.id}` : "Status"} · Lastword`;
  reveal(view);
}

/** Whether these views would take away what someone has selected or is focused on. */
function wouldDisturb(region, views) {
  const row = region.contains(document.activeElement) && document.activeElement.closest("[data-key]");
  const hasRow = (view) => String(view?.props?.["data-key"]) === row.dataset.key || view?.children?.some(hasRow);
  const selection = getSelection();
  return (row && ![views].flat().some(hasRow)) || (!selection.isCollapsed && selection.containsNode(region, true));
}

/** Whether asking again, with nothing changed, may help. A stream is logged when it ends. */
function isRetryable({ status, code }) {
  return status === 0 || status >= 500 || (status === 404 && code === "unknown_stream");
}

/** Why the page has nothing, or nothing new, to show. */
function notice(error, isStale) {
  const { title, detail } = { ...explain(error), ...OWN_WORDS[error.code] };
  const isBadAddress = ["invalid_request", "unknown_stream"].includes(error.code);
  return [
    h("div", {}, h("strong", {}, title), detail, isStale && " What you see below is out of date."),
    isBadAddress ? h("a", { href: "./" }, "Start over") : h("button", { type: "button", "data-retry": true }, "Try again"),
  ];
}

function reveal(view) {
  for (const name of VIEWS) byId(name).hidden = name !== view;
  shownQuery = view && location.search;
}

async function go(url, toList) {
  const place = { scroll: scrollY, focus: document.activeElement.getAttribute("href"), search: byId("query").value };
  history.replaceState({ ...history.state, place }, "");
  history.pushState({ isFromList: !value("stream") }, "", url);
  if (await refresh()) settleFocus(toList);
}

/** The browser can't restore the place itself, since the list is not there yet when it tries. */
async function comeBack() {
  const { scroll = 0, focus, search = value("q") ?? "" } = history.state?.place ?? {};
  byId("query").value = value("q") ?? search;
  if (!(await refresh())) return;
  const links = [...document.querySelectorAll("main a")].filter((link) => link.checkVisibility());
  links.find((link) => link.getAttribute("href") === focus)?.focus({ preventScroll: true });
  scrollTo(0, scroll);
}

function settleFocus(toList) {
  if (value("stream")) {
    byId("title").focus();
    scrollTo(0, 0);
  } else if (toList) {
    byId("list-title").focus({ preventScroll: true });
    byId("recent").scrollIntoView();
  } else if (document.activeElement === document.body) {
    byId("title").focus({ preventScroll: true }); // what had it is gone
  }
}

async function copy(button) {
  const news = await copyText(button.previousElementSibling);
  for (const node of [button, byId("announcer")]) fill(node, news);
  setTimeout(() => [fill(button, "Copy"), fill(byId("announcer"))], 2000);
}

document.querySelector("main").addEventListener("click", (event) => {
  const target = event.target.closest("a, button");
  if (target?.matches("[data-copy]")) copy(target);
  if (target?.matches("[data-retry]")) refresh();
  if (target?.matches("[download]")) {
    event.preventDefault();
    return void download(target.href).catch((error) => patch(byId("notice"), notice(error, false)));
  }
  if (!target?.matches("a") || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  if (target.matches("[data-back]") && history.state?.isFromList) return history.back();
  go(target.href, target.matches("[data-to-list]"));
});
byId("search").addEventListener("submit", (event) => {
  event.preventDefault();
  const q = byId("query").value.trim() || null;
  go(href({ q }), q !== null);
});
byId("pause").addEventListener("click", () => {
  isPaused = !isPaused;
  fill(byId("pause"), isPaused ? "Paused. Resume" : "Pause");
});
byId("caller").addEventListener("change", ({ target }) => go(href({ caller: target.value || null }), false));
history.scrollRestoration = "manual";
addEventListener("popstate", comeBack);

document.body.prepend(header("Status"));
byId("query").value = value("q") ?? "";
if ((await refresh()) && !value("stream") && value("q")) settleFocus(true);
