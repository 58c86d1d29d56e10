// How a turn stands or ended, in plain words.

import { sentence } from "../shared/api.js";
import { el } from "../shared/dom.js";
import { describe } from "../shared/outcomes.js";
import { holdsUp, isForStaff } from "./calls.js";

const STAGES = { reasoning: "Thinking…", content: "Writing…", tool: "Running a tool…" };

/** `state` is the conversation's for its last turn, `decided` once staff have decided in their dialog, and `past` for other turns. */
export function verdictOf(turn, state) {
  return { ...standingOf(turn, state), leftOut: leftOutWords(turn.ending?.leftOut) };
}

function standingOf({ blocks, ending, stage }, state) {
  if (state === "reconnecting") return { outcome: "running", label: "Connection lost. Reconnecting…" };
  if (state === "running") return { outcome: "running", label: STAGES[stage] ?? "Waiting for the model…" };
  if (state === "decided" && !blocks.some(isForStaff)) return { outcome: "tool_use", label: "The reply goes on in their chat" };
  const waiting = blocks.filter(holdsUp);
  if (waiting.length && state !== "past" && ending?.type !== "error") {
    const asks = waiting.some((call) => call.approved === null && !call.isReserved);
    const label = asks ? "Waiting for your approval" : blocks.some(isForStaff) ? "Waiting for staff" : "Waiting for a browser tool";
    return { outcome: "tool_use", label };
  }
  const own = blocks.filter((block) => !block.isEarlier);
  const last = own.findLast((block) => !["surface", "files"].includes(block.kind));
  const failed = ending?.type === "error";
  const outcome = ending?.outcome ?? (failed ? "error" : "unknown");
  if (last?.kind === "call" && ["unknown", "tool_use"].includes(outcome)) {
    if (blocks.some(isForStaff)) return { outcome: "tool_use", label: "Waiting for staff" };
    if (last.isDeferred && !last.result) return { outcome: "tool_use", label: "Waiting for a call" };
    const wasDecidedLater = state === "past" && ["done", "failed", "denied"].includes(last.result?.status);
    if (wasDecidedLater) return { outcome: "tool_use", label: "The reply goes on below" };
    if (last.result?.status === "not_run" && state === "past") return { outcome: "tool_use", label: "The chat went on without this call" };
    return { outcome: "tool_use", label: "No answer", meaning: "The turn ended at a tool call." };
  }
  const { successful, label, meaning } = describe(outcome);
  if (outcome === "completed" && ending.stopReason !== "workflow" && !own.some(isAnswer)) {
    return { outcome: "empty", label: "Empty reply", meaning: "The model finished without saying anything." };
  }
  if (successful) return { outcome, label };
  const detail = failed ? sentence(ending.error.message) : ending?.stopReason && `Stop reason: ${ending.stopReason}`;
  return { outcome, label, meaning: failed ? `${meaning} No unfinished text was kept.` : meaning, detail };
}

const some = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

/** What a `done` says that the model was not sent, in a sentence. */
function leftOutWords({ messages = 0, summarised = 0, shortened = 0, files = [] } = {}) {
  const summary = !summarised ? "" : summarised >= messages ? " (it had a summary)" : ` (it had a summary of ${summarised})`;
  const parts = [
    messages > 0 && some(messages, "earlier message") + summary,
    shortened > 0 && `part of ${some(shortened, "tool result")}`,
    ...files.slice(0, 3),
    files.length > 3 && some(files.length - 3, "more file"),
  ].filter(Boolean);
  return parts.length ? `Not sent to the model: ${parts.join(", ")}.` : undefined;
}

function isAnswer({ kind, text }) {
  return kind === "text" ? /\S/.test(text) : ["output", "surface", "files", "step"].includes(kind);
}

export function verdictNode({ outcome, label, meaning, detail, leftOut }) {
  const dot = el("span", { class: "dot" });
  const heading = meaning ? [el("strong", {}, label), outcome !== "empty" && el("code", {}, outcome)] : label;
  return el(
    "div",
    { class: meaning ? "verdict short" : "verdict", "data-outcome": outcome },
    el("div", { class: "label" }, dot, heading),
    meaning && el("p", {}, meaning),
    detail && el("p", { class: "detail" }, detail),
    leftOut && el("p", { class: "left-out" }, leftOut),
  );
}
