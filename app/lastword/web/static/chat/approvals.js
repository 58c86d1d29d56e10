// For staff: the calls in any user's chat that wait for them.

import { getJson } from "../shared/api.js";
import { byId } from "../shared/dom.js";
import { stringify } from "../shared/json.js";
import { h, patch } from "../shared/view.js";
import { review } from "./review.js";
import { WHEN } from "./session_list.js";

const PAGE = 30; // chats
const POLL_MS = 5000;
const MAX_INPUT_LENGTH = 300; // in a row
const [list, more] = ["approval-list", "more-approvals"].map(byId);

export class Approvals {
  #poll;
  #pages = 1;
  #requests = 0;
  #actions;

  /** `actions` has `closed()` and `failed(error)`. */
  constructor(actions) {
    this.#actions = actions;
    more.addEventListener("click", async () => {
      const count = list.children.length;
      this.#pages++;
      await this.watch(true);
      list.children[count]?.firstChild.focus();
    });
  }

  /** Reads the list, and goes on doing so while the tab is in view. */
  async watch(isApprover) {
    clearTimeout(this.#poll);
    const request = ++this.#requests;
    if (!isApprover) return this.#show({ rows: [], hasMore: false });
    const queue = await this.#read().catch(() => null);
    if (request !== this.#requests) return;
    if (queue) this.#show(queue);
    this.#poll = setTimeout(() => document.hidden || this.watch(true), POLL_MS);
  }

  async #read() {
    const approvals = new Map(); // a chat that changes between two pages is on both
    let after = 0;
    for (let count = 0; count < this.#pages && after !== null; count++) {
      const page = await getJson(`api/approvals?${new URLSearchParams({ limit: PAGE, after })}`, { maySignIn: false });
      for (const approval of page.approvals) approvals.set(approval.id, approval);
      after = page.next;
    }
    return { rows: numbered([...approvals.values()].map(rowOf)), hasMore: after !== null };
  }

  #show({ rows, hasMore }) {
    patch(list, rows.map((row) => this.#row(row)));
    byId("approvals").hidden = byId("approval-count").hidden = !rows.length && !hasMore;
    more.hidden = !hasMore;
    patch(byId("approval-count"), `${rows.length}${hasMore ? "+" : ""}`);
  }

  #row({ id, name, input, title, user, when, place }) {
    const onclick = async (event) => {
      event.preventDefault();
      if (event.detail > 1) return;
      await review(id).catch(this.#actions.failed);
      this.#actions.closed();
    };
    const about = [h("small", {}, h("bdi", {}, user)), h("small", {}, when, place && ` · ${place}`)];
    const parts = [h("span", {}, `${name}: `, h("bdi", {}, title)), h("code", {}, input), ...about];
    return h("li", { "data-key": id }, h("a", { href: "chat", onclick }, parts));
  }
}

function rowOf({ id, name, input, title, user, since }) {
  const whole = stringify(input, 1).replace(/\n */g, " ").slice(2, -2);
  const shown = whole.length > MAX_INPUT_LENGTH ? `${whole.slice(0, MAX_INPUT_LENGTH)}…` : whole;
  return { id, name, input: shown, title, user: user ?? "operator", when: WHEN.format(since * 1000) };
}

/** The calls of one chat may differ only far into their input, or not at all. So each gets a `place` among them. */
function numbered(rows) {
  const chats = new Map();
  for (const row of rows) {
    const chat = row.id.split("-")[0];
    chats.set(chat, [...(chats.get(chat) ?? []), row]);
  }
  for (const calls of chats.values()) {
    if (calls.length > 1) calls.forEach((row, at) => (row.place = `call ${at + 1} of ${calls.length}`));
  }
  return rows;
}
