// For staff: the calls in any user's chat that wait for them, and the dialog in which they decide one.

import { api, explain, getJson } from "../shared/api.js";
import { button, byId, el, fill, whenChanged } from "../shared/dom.js";
import { parse, stringify } from "../shared/json.js";
import { eventsOfHistory } from "./history.js";
import { WHEN } from "./session_list.js";
import { Transcript } from "./transcript.js";
import { turnsView } from "./turns_view.js";

const PAGE = 30; // chats
const POLL_MS = 5000;
const MAX_REASON_LENGTH = 10_000; // the API's
const GONE = "This call no longer waits. Someone else has decided it, or the user has moved on.";
const OWN_WORDS = {
  unknown_approval: GONE,
  stale_request: GONE,
  turn_running: "This chat is busy. Try again in a moment.",
  too_many_turns: "This user is at their limit of turns. Try again in a moment.",
  unreachable: "No answer came. If you try again, the call still can't run twice.",
};

export class Approvals {
  #poll;
  #requests = 0;
  #actions;
  #show = whenChanged(stringify, (page) => this.#fill(parse(page))); // a new node would lose a click

  /** `actions` has `closed()` and `failed(error)`. */
  constructor(actions) {
    this.#actions = actions;
  }

  /** Reads the list, and goes on doing so while the tab is in view. */
  async watch(isApprover) {
    clearTimeout(this.#poll);
    const request = ++this.#requests;
    if (!isApprover) return this.#show({ approvals: [], next: null });
    const page = await getJson(`api/approvals?limit=${PAGE}`, { maySignIn: false }).catch(() => null);
    if (request !== this.#requests) return;
    if (page) this.#show(page);
    this.#poll = setTimeout(() => document.hidden || this.watch(true), POLL_MS);
  }

  #fill({ approvals, next }) {
    const [list, focused] = [byId("approval-list"), document.activeElement.dataset.id];
    fill(list, approvals.map((approval) => this.#row(approval)));
    [...list.querySelectorAll("a")].find((link) => link.dataset.id === focused)?.focus();
    byId("approvals").hidden = byId("approval-count").hidden = !approvals.length;
    byId("more-approvals").hidden = next === null;
    fill(byId("approval-count"), `${approvals.length}${next === null ? "" : "+"}`);
  }

  #row({ id, name, title, user, since }) {
    const onclick = async (event) => {
      event.preventDefault();
      if (event.detail > 1) return;
      try {
        await review(await getJson(`api/approvals/${id}`));
      } catch (error) {
        this.#actions.failed(error);
      }
      this.#actions.closed();
    };
    const about = el("small", {}, el("bdi", {}, user ?? "operator"), ` · ${WHEN.format(since * 1000)}`);
    return el("li", {}, el("a", { href: "chat", "data-id": id, onclick }, el("span", {}, `${name}: `, el("bdi", {}, title)), about));
  }
}

/** Resolves once the dialog is closed. */
function review(approval) {
  const { id, name, input, user, agent } = approval;
  const turns = el("section", { class: "conversation", "aria-label": "Their conversation", tabindex: 0, autofocus: true });
  const reason = el("input", { maxlength: MAX_REASON_LENGTH, dir: "auto", autocomplete: "off" });
  const asking = el("label", {}, "If you deny it, why? The model and the user see this.", reason);
  const outcome = el("div", { role: "status" });
  const choices = [button("Deny", () => decide(false)), button("Approve", () => decide(true), { class: "primary" })];
  const close = button("Close", () => dialog.close());
  const dialog = el(
    "dialog",
    { class: "review", "aria-label": `Approve ${name}?` },
    el("h2", {}, "Approve ", el("code", {}, name), "?"),
    el("p", { class: "muted" }, "For ", el("bdi", {}, user ?? "operator"), `, in a chat with ${agent}.`),
    turns,
    el("pre", { "aria-label": "Input", tabindex: 0 }, stringify(input, 2)),
    asking,
    outcome,
    el("div", { class: "buttons" }, close, choices),
  );

  async function decide(approved) {
    for (const choice of choices) choice.disabled = true;
    fill(outcome, "Waiting for the result…");
    let isOver = true;
    try {
      const response = await api(`api/approvals/${id}`, { method: "POST", body: { approved, reason: approved ? "" : reason.value } });
      const { output, isError } = await response.json();
      const words = !approved ? "Denied." : isError ? "Approved, but the tool gave an error." : "Approved.";
      fill(outcome, el("strong", {}, words), approved && output && el("pre", {}, output));
    } catch (error) {
      fill(outcome, el("p", { role: "alert" }, OWN_WORDS[error.code] ?? explain(error).detail));
      isOver = OWN_WORDS[error.code] === GONE;
    }
    for (const control of [asking, ...choices]) Object.assign(control, { hidden: isOver, disabled: false });
    close.focus();
  }

  const transcript = new Transcript(id);
  for (const event of eventsOfHistory(approval)) transcript.apply(event);
  turnsView(turns, {})(transcript.turns, "loading"); // in that state nothing in it can be pressed
  document.body.append(dialog);
  dialog.showModal();
  turns.scrollTop = turns.scrollHeight;
  return new Promise((resolve) => dialog.addEventListener("close", () => resolve(dialog.remove())));
}
