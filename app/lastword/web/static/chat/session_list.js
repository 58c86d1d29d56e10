// The list of sessions: a page at a time, with search, open and delete.

import { api, getJson } from "../shared/api.js";
import { ask } from "../shared/dialog.js";
import { button, byId, el, fill } from "../shared/dom.js";

const PAGE = 30;
const POLL_MS = 3000; // while a chat is answering
const MAX_LIMIT = 1000; // the API's
export const WHEN = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric", hour: "numeric", minute: "2-digit" });

export function sessionUrl(id) {
  return id === null ? "chat" : `chat?${new URLSearchParams({ session: id })}`;
}

function rowOf({ id, title, agent, updatedAt, running, waiting }) {
  const standing = running ? "Answering" : waiting ? "Waiting" : null;
  return { id, title: title || "Untitled", standing, facts: standing ? agent : `${agent} · ${WHEN.format(updatedAt * 1000)}` };
}

/** Without case or accents. */
function folded(text) {
  return text.normalize("NFD").replace(/[\u0300-\u036f]/g, "").toLowerCase();
}

export class SessionList {
  agents = [];
  #sessions = [];
  #next = null;
  #current = null;
  #requests = 0;
  #poll;
  #shown;
  #list = byId("session-list");
  #older = byId("older");
  #search = byId("search");
  #actions;

  /** `actions` has `open(id)`, `deleted(id)`, `failed(error)`, and `read(page)` for each page that came. */
  constructor(actions) {
    this.#actions = actions;
    this.#older.addEventListener("click", () => this.#showOlder().catch(actions.failed));
    this.#search.addEventListener("input", () => this.#show());
  }

  /** As many as are shown now. */
  async refresh(maySignIn = true) {
    await this.#read({ limit: Math.min(MAX_LIMIT, Math.max(PAGE, this.#sessions.length)) }, [], maySignIn);
  }

  /** A stale list is not worth a notice. */
  refreshQuietly() {
    return this.refresh(false).catch(() => {});
  }

  updatedAt(id) {
    return this.#sessions.find((session) => session.id === id)?.updatedAt;
  }

  mark(id) {
    this.#current = id;
    for (const link of this.#list.querySelectorAll("a")) {
      link.ariaCurrent = link.dataset.id === id ? "page" : null;
    }
  }

  async #showOlder() {
    const count = this.#list.children.length;
    await this.#read({ limit: PAGE, before: this.#next }, this.#sessions);
    this.#list.children[count]?.firstChild.focus();
  }

  async #read(query, newer, maySignIn) {
    const request = ++this.#requests;
    const page = await getJson(`api/sessions?${new URLSearchParams(query)}`, { maySignIn });
    this.agents = page.agents;
    if (request !== this.#requests) return;
    this.#sessions = [...newer, ...page.sessions];
    this.#next = page.next;
    this.#older.hidden = page.next === null;
    clearTimeout(this.#poll);
    if (this.#sessions.some((session) => session.running)) {
      this.#poll = setTimeout(() => document.hidden || this.refreshQuietly(), POLL_MS);
    }
    this.#show();
    this.#actions.read(page);
  }

  #show() {
    const words = folded(this.#search.value).split(/\s+/).filter(Boolean);
    const rows = this.#sessions.map(rowOf).filter(({ title }) => words.every((word) => folded(title).includes(word)));
    this.#search.hidden = !this.#sessions.length && !words.length;
    fill(byId("found"), words.length > 0 && `${rows.length} of ${this.#next === null ? "" : "the latest "}${this.#sessions.length}`);
    if (JSON.stringify(rows) === this.#shown) return; // a new node would lose a click
    this.#shown = JSON.stringify(rows);
    const focused = this.#list.contains(document.activeElement) && document.activeElement;
    fill(this.#list, rows.map((row) => this.#row(row)));
    this.mark(this.#current);
    for (const node of focused ? this.#list.querySelectorAll(focused.tagName) : []) {
      if (node.dataset.id === focused.dataset.id) node.focus({ preventScroll: true });
    }
  }

  #row({ id, title, facts, standing }) {
    const onclick = (event) => {
      if (event.ctrlKey || event.metaKey || event.shiftKey) return;
      event.preventDefault();
      this.#actions.open(id);
    };
    const about = el("small", {}, standing && el("strong", {}, standing), standing && " · ", facts);
    const link = el("a", { href: sessionUrl(id), "data-id": id, onclick }, el("span", { dir: "auto" }, title), about);
    const remove = () => this.#delete(id, title).catch(this.#actions.failed);
    return el("li", {}, link, button("×", remove, { class: "quiet", "data-id": id, "aria-label": `Delete ${title}` }));
  }

  async #delete(id, title) {
    if (!(await ask("Delete this chat?", el("p", {}, `“${title}” will be gone for good.`), "Delete"))) return;
    await api(`api/sessions/${encodeURIComponent(id)}`, { method: "DELETE" }).catch((error) => {
      if (error.code !== "unknown_session") throw error;
    });
    const row = [...this.#list.children].find((row) => row.firstChild.dataset.id === id);
    const neighbour = row?.nextSibling ?? row?.previousSibling;
    (neighbour?.firstChild ?? byId("new")).focus({ preventScroll: true });
    this.#actions.deleted(id);
    await this.refresh();
  }
}
