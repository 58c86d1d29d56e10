// The dialog in which staff decide one call of another user's chat.

import { api, explain, getJson } from "../shared/api.js";
import { showModal } from "../shared/dialog.js";
import { button, el, fill } from "../shared/dom.js";
import { parse, stringify } from "../shared/json.js";
import { isObject } from "../surface/data.js";
import { isForStaff } from "./calls.js";
import { eventsOfHistory } from "./history.js";
import { Transcript } from "./transcript.js";
import { turnsView } from "./turns_view.js";

const MAX_REASON_LENGTH = 10_000; // the API's
const GONE = "This call no longer waits. Someone else has decided it, or the user has withdrawn it.";
const ARRIVED = "No answer came, but the call no longer waits. So your decision arrived, unless another came first.";
const BUT = {
  failed: ", but the tool gave an error",
  unknown: ", but no result came. The call may have run",
  not_run: ", but the call did not run",
};
const OWN_WORDS = {
  unknown_approval: GONE,
  stale_request: GONE,
  turn_running: "This chat is busy. Try again in a moment.",
  too_many_turns: "This user is at their limit of turns. Try again in a moment.",
  unreachable: "No answer came. If you try again, the call still can't run twice.",
};

/** Resolves once the dialog is closed. */
export async function review(id) {
  const url = `api/approvals/${id}`;
  const approval = await getJson(url);
  const { name, input, user, agent } = approval;
  const turns = el("section", { class: "conversation", "aria-label": "Their conversation", tabindex: 0, autofocus: true });
  const correction = correctable(input);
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
    correction.node,
    asking,
    outcome,
    el("div", { class: "buttons" }, close, choices),
  );
  const complain = (words) => fill(outcome, el("p", { role: "alert" }, words));
  const showTurns = turnsView(turns, {});

  function show(...later) {
    const transcript = new Transcript(id);
    for (const event of eventsOfHistory(approval)) transcript.apply(event);
    const isIt = (block) => isForStaff(block) && block.name === name && stringify(block.input) === stringify(input);
    const call = transcript.turns.flatMap((turn) => turn.blocks).find(isIt);
    for (const event of call ? later : []) transcript.apply({ ...event, id: call.id });
    showTurns(transcript.turns, later.length ? "decided" : "loading"); // in both, nothing in it can be pressed
  }

  async function decide(approved) {
    let corrected;
    try {
      corrected = approved ? correction.read() : undefined;
    } catch (error) {
      return complain(`The corrected input is not a JSON object. ${error.message}`);
    }
    for (const choice of choices) choice.disabled = true;
    fill(outcome, "Waiting for the result…");
    const isOver = await post({ approved, reason: approved ? "" : reason.value, input: corrected });
    for (const control of [correction.node, asking, ...choices]) Object.assign(control, { hidden: isOver, disabled: false });
    close.focus();
    if (isOver) turns.scrollTop = turns.scrollHeight;
  }

  /** Whether the call has ceased to wait. */
  async function post(body) {
    try {
      const { approved, by, output, status } = await getJson(url, { method: "POST", body });
      const words = `${!approved ? "Denied" : body.input ? "Corrected and approved" : "Approved"}${BUT[status] ?? ""}.`;
      fill(outcome, el("strong", {}, words), approved && output && el("pre", {}, output));
      show({ type: "approval", approved, by, input: body.input }, { type: "tool_result", output: output ?? "", status: status ?? "unseen" });
      return true;
    } catch (error) {
      const hasArrived = error.status === 0 && (await api(url).catch((error) => error)).code === "unknown_approval";
      complain(hasArrived ? ARRIVED : (OWN_WORDS[error.code] ?? explain(error).detail));
      const isOver = hasArrived || OWN_WORDS[error.code] === GONE;
      if (isOver) show({ type: "tool_result", output: "", status: "unseen" });
      return isOver;
    }
  }

  show();
  const closed = showModal(dialog);
  turns.scrollTop = turns.scrollHeight;
  await closed;
}

/**
 * A call's input, which staff may correct before they approve.
 * `read()` gives the corrected input, or undefined if it is unchanged. It throws if it is no JSON object.
 */
function correctable(input) {
  const text = stringify(input, 2);
  const shown = el("pre", { "aria-label": "Input", tabindex: 0 }, text);
  const box = el("textarea", { "aria-label": "Corrected input", rows: Math.min(8, text.split("\n").length), spellcheck: "false", autocapitalize: "off" });
  const toggle = button("Change", () => edit(!box.isConnected), { class: "quiet" });

  function edit(isOn) {
    box.value = text;
    (isOn ? shown : box).replaceWith(isOn ? box : shown);
    toggle.textContent = isOn ? "Undo" : "Change";
    if (isOn) box.focus();
  }

  function read() {
    if (!box.isConnected) return undefined;
    const corrected = parse(box.value);
    if (!isObject(corrected)) throw new SyntaxError("It must be an object.");
    return stringify(corrected, 2) === text ? undefined : corrected;
  }

  return { node: el("div", { class: "correctable" }, shown, toggle), read };
}
