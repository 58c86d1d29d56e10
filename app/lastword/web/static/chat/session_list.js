// The list of sessions: a page at a time, with search, open and delete.

import { api, getJson } from "../shared/api.js";
import { ask } from "../shared/dialog.js";
import { byId, el } from "../shared/dom.js";
import { h, patch } from "../shared/view.js";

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
    this.#show();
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
    patch(byId("found"), words.length > 0 && `${rows.length} of ${this.#next === null ? "" : "the latest "}${this.#sessions.length}`);
    patch(this.#list, rows.map((row) => this.#row(row)));
  }

  #row({ id, title, facts, standing }) {
    const onclick = (event) => {
      if (event.ctrlKey || event.metaKey || event.shiftKey) return;
      event.preventDefault();
      this.#actions.open(id);
    };
    const about = h("small", {}, standing && h("strong", {}, standing), standing && " · ", facts);
    const link = { href: sessionUrl(id), "aria-current": id === this.#current && "page", onclick };
    const remove = () => this.#delete(id, title).catch(this.#actions.failed);
    const cross = h("button", { type: "button", class: "quiet", "aria-label": `Delete ${title}`, onclick: remove }, "×");
    return h("li", { "data-key": id }, h("a", link, h("span", { dir: "auto" }, title), about), cross);
  }

  async #delete(id, title) {
    if (!(await ask("Delete this chat?", el("p", {}, `“${title}” will be gone for good.`), "Delete"))) return;
    await api(`api/sessions/${encodeURIComponent(id)}`, { method: "DELETE" }).catch((error) => {
      if (error.code !== "unknown_session") throw error;
    });
    const row = [...this.#list.children].find((row) => row.dataset.key === id);
    const neighbour = row?.nextSibling ?? row?.previousSibling;
    (neighbour?.firstChild ?? byId("new")).focus({ preventScroll: true });
    this.#actions.deleted(id);
    await this.refresh();
  }
}
