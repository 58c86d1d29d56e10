// Turns a stored session back into events, so that a reload shows what the stream showed.

export function* eventsOfHistory({ messages, notes = [], pending, deferred = [] }) {
  const all = pending ? [...messages, pending.message] : messages;
  const notesAt = new Map();
  for (const { position, event } of notes) {
    if (!notesAt.has(position)) notesAt.set(position, []);
    notesAt.get(position).push(event);
  }
  for (let at = 0; at <= all.length; at++) {
    // A tool's surface is noted before the message that called the tool is complete.
    const follows = (note) => note.type === "surface" && all[at]?.role === "assistant";
    const here = notesAt.get(at) ?? [];
    yield* here.filter((note) => !follows(note));
    if (all[at]) yield* eventsOfMessage(all[at]);
    yield* here.filter(follows);
  }
  for (const round of pending ? [...deferred, pending] : deferred) yield* eventsOfRound(round);
}

/** One whose calls still await approvals or results. */
function* eventsOfRound({ message, approvals, reserved = [], decidedBy = {}, results }) {
  yield* message.content.filter((part) => part.type === "tool_use");
  for (const [id, approved] of Object.entries(approvals)) {
    if (approved === null) yield { type: "approval_request", id, reserved: reserved.includes(id) };
    else yield { type: "approval", id, approved, by: decidedBy[id] };
  }
  yield* results.map(resultEvent);
}

function* eventsOfMessage({ role, content, id, version, thinking, outcome, sources, earlier }) {
  const parts = typeof content === "string" ? [{ type: "text", text: content }] : content;
  if (role === "user") {
    yield { type: "message", id, version, parts, text: parts.map((part) => part.text ?? "").join("") };
  } else if (role === "tool") {
    yield* parts.map(resultEvent);
  } else if (earlier) {
    yield { type: "earlier_calls", calls: parts, results: [] }; // those are the next message
  } else {
    yield { type: "round", parts, thinking, sources };
    // Only a reply that was not a whole answer is stored with its outcome.
    const callsTools = parts.some((part) => part.type === "tool_use");
    if (!callsTools && outcome !== "paused") yield { type: "done", outcome: outcome ?? "completed" };
  }
}

export function resultEvent({ toolUseId, name, content, status, files, decidedBy }) {
  return { type: "tool_result", id: toolUseId, name, output: content, status, files, decidedBy };
}
