// The list of sessions: a page at a time, with open and delete.

import { api, getJson } from "../shared/api.js";
import { ask } from "../shared/dialog.js";
import { button, el, fill } from "../shared/dom.js";

const PAGE = 30;
const MAX_LIMIT = 1000; // the API's
const WHEN = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric", hour: "numeric", minute: "2-digit" });

export function sessionUrl(id) {
  return id === null ? "/chat" : `/chat?${new URLSearchParams({ session: id })}`;
}

export class SessionList {
  agents = [];
  #sessions = [];
  #next = null;
  #current = null;
  #requests = 0;
  #list = document.getElementById("session-list");
  #older = document.getElementById("older");
  #actions;

  /** `actions` has `open(id)`, `deleted(id)` and `failed(error)`. */
  constructor(actions) {
    this.#actions = actions;
    this.#older.addEventListener("click", () => this.#showOlder().catch(actions.failed));
  }

  /** As many as are shown now. */
  async refresh() {
    await this.#read({ limit: Math.min(MAX_LIMIT, Math.max(PAGE, this.#sessions.length)) }, []);
  }

  mark(id) {
    this.#current = id;
    for (const link of this.#list.querySelectorAll("a")) {
      link.ariaCurrent = link.dataset.id === id ? "page" : null;
    }
  }

  async #showOlder() {
    const count = this.#sessions.length;
    await this.#read({ limit: PAGE, before: this.#next }, this.#sessions);
    this.#list.children[count]?.firstChild.focus();
  }

  async #read(query, newer) {
    const request = ++this.#requests;
    const page = await getJson(`/api/sessions?${new URLSearchParams(query)}`);
    this.agents = page.agents;
    if (request !== this.#requests) return;
    this.#sessions = [...newer, ...page.sessions];
    this.#next = page.next;
    this.#older.hidden = page.next === null;
    const focused = this.#list.contains(document.activeElement) && document.activeElement;
    fill(this.#list, this.#sessions.map((session) => this.#row(session)));
    this.mark(this.#current);
    for (const node of focused ? this.#list.querySelectorAll(focused.tagName) : []) {
      if (node.dataset.id === focused.dataset.id) node.focus();
    }
  }

  #row({ id, title, agent, updatedAt }) {
    title ||= "Untitled";
    const onclick = (event) => {
      if (event.ctrlKey || event.metaKey || event.shiftKey) return;
      event.preventDefault();
      this.#actions.open(id);
    };
    const about = el("small", {}, `${agent} · ${WHEN.format(updatedAt * 1000)}`);
    const link = el("a", { href: sessionUrl(id), "data-id": id, onclick }, el("span", { dir: "auto" }, title), about);
    const remove = () => this.#delete(id, title).catch(this.#actions.failed);
    return el("li", {}, link, button("×", remove, { class: "quiet", "data-id": id, "aria-label": `Delete ${title}` }));
  }

  async #delete(id, title) {
    if (!(await ask("Delete this chat?", el("p", {}, `“${title}” will be gone for good.`), "Delete"))) return;
    await api(`/api/sessions/${encodeURIComponent(id)}`, { method: "DELETE" }).catch((error) => {
      if (error.code !== "unknown_session") throw error;
    });
    this.#actions.deleted(id);
    await this.refresh();
  }
}
