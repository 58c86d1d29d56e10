// How a turn stands or ended, in plain words.

import { sentence } from "../shared/api.js";
import { el } from "../shared/dom.js";
import { describe } from "../shared/outcomes.js";

const STAGES = { reasoning: "Thinking…", content: "Writing…", tool: "Running a tool…" };

/** `state` is the conversation's for its last turn, and `past` for the others. */
export function verdictOf({ blocks, ending, stage }, state) {
  if (state === "reconnecting") return { outcome: "running", label: "Connection lost. Reconnecting…" };
  if (state === "running") return { outcome: "running", label: STAGES[stage] ?? "Waiting for the model…" };
  const waiting = blocks.filter((block) => block.kind === "call" && !block.result);
  if (waiting.length && state !== "past" && ending?.type !== "error") {
    const asks = waiting.some((call) => call.approved === null && !call.isReserved);
    const label = asks ? "Waiting for your approval" : waitsForStaff({ blocks }) ? "Waiting for staff" : "Waiting for a browser tool";
    return { outcome: "tool_use", label };
  }
  if (state === "decided") return { outcome: "tool_use", label: "No longer waiting. The reply goes on in their chat." };
  const own = blocks.filter((block) => !block.isEarlier);
  const calledLast = own.findLast((block) => !["surface", "files"].includes(block.kind))?.kind === "call";
  const failed = ending?.type === "error";
  const outcome = ending?.outcome ?? (failed ? "error" : "unknown");
  if (calledLast && ["unknown", "tool_use"].includes(outcome)) {
    return { outcome: "tool_use", label: "No answer", meaning: "The turn ended at a tool call." };
  }
  const { successful, label, meaning } = describe(outcome);
  if (outcome === "completed" && !own.some(isAnswer)) {
    return { outcome: "empty", label: "Empty reply", meaning: "The model finished without saying anything." };
  }
  if (successful) return { outcome, label };
  const detail = failed ? sentence(ending.error.message) : ending?.stopReason && `Stop reason: ${ending.stopReason}`;
  return { outcome, label, meaning: failed ? `${meaning} No unfinished text was kept.` : meaning, detail };
}

export function waitsForStaff(turn) {
  return turn?.blocks.some((block) => block.isReserved && block.approved === null && !block.result);
}

function isAnswer({ kind, text }) {
  return kind === "text" ? /\S/.test(text) : ["output", "surface", "files", "step"].includes(kind);
}

export function verdictNode({ outcome, label, meaning, detail }) {
  const dot = el("span", { class: "dot" });
  const heading = meaning ? [el("strong", {}, label), outcome !== "empty" && el("code", {}, outcome)] : label;
  return el(
    "div",
    { class: meaning ? "verdict short" : "verdict", "data-outcome": outcome },
    el("div", { class: "label" }, dot, heading),
    meaning && el("p", {}, meaning),
    detail && el("p", { class: "detail" }, detail),
  );
}
