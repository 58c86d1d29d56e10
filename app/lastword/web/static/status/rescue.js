// In plain words: how a reply was rescued, at what point and at what cost, or why it was not.

import { dollars, duration, plural } from "./format.js";

export const RESCUE_COMMAND = "lastword serve --mode rescue";

// For each method: its name, what Lastword did, and why the client's answer is sound if it worked.
const METHODS = {
  retry: ["Retry", "asked again"],
  fallback: ["Fallback", "turned to a fallback"],
  reconnect: ["Reconnect", "reconnected to the generation that the provider keeps", "It went on from the client's last event."],
  after_reasoning: ["After reasoning", "asked again, since that was only reasoning", "The answer itself is all from one attempt."],
  replay: ["Replay", "sent the same request again", "The new answer repeated that part exactly, and the client got the rest."],
  continuation: ["Continuation", "asked the model to go on from that text", "It went on, and the client got the rest."],
};
const REASONS = {
  committed: "It was not tried again, because the client had part of the reply already.",
  no_retries: "It was not tried again, because retries is 0.",
  retries_used: "All its retries were used.",
  permanent: "It was not tried again, because the same request would fail the same way.",
  has_effects: "It was not tried again, because sending this request twice would do something twice.",
  needs_socket: "It was not tried again, because it builds on the state of its WebSocket.",
  too_late: "It was not tried again, because the wait would have passed max_retry_wait or retry_deadline.",
  over_budget: "It was not tried again, because the upstream's retry budget was spent.",
  text_shown:
    "It could not be rescued: the client had text already, and another answer would differ. A replay needs temperature 0 or a seed. A continuation needs plain text, and the upstream's setting continuation.",
  bound: "It could not be rescued: the client had something that belongs to that one attempt, such as signed reasoning, a tool call, or an id that the provider stores.",
  kept_too_long: "It could not be rescued: what Lastword kept back had waited for keep_back_timeout, and was passed on.",
  too_large: "It could not be rescued: the reply had outgrown max_hold_bytes or max_hold_total_bytes, so Lastword kept no copy of it.",
  diverged: "The new attempt was not the same answer, so Lastword ended the reply in an error and did not mix the two.",
  restarts: "It could not be rescued: this server starts its answer anew, where it should go on from the client's text.",
};

/** For the table of attempts. */
export function howItTookOver({ rescue, shown_bytes: shown }) {
  if (!rescue) return "–";
  return `${METHODS[rescue]?.[0] ?? rescue}${shown ? `, at ${plural(shown, "byte")}` : ""}`;
}

/** A record from before `rescue` has none, and one that went straight to a fallback lost nothing. */
export function whatWasTried({ rescue, rescued, attempts, source }) {
  if (!METHODS[rescue?.method] || attempts.length < 2) return [];
  const [, action, proof] = METHODS[rescue.method];
  const had = rescue.shown_bytes ? `The client had ${plural(rescue.shown_bytes, "byte")} of the reply` : "The client had none of the answer yet";
  // An agent may have shown a draft, and withdrawn it.
  return [source === "agent" && !rescue.shown_bytes ? `Lastword ${action}.` : `${had}, and Lastword ${action}.`, rescued && proof];
}

export function whyNoMore({ not_retried: reason, rescuable }) {
  const other = rescuable ? `Rescue mode could have tried to save it: ${RESCUE_COMMAND}.` : reason === "committed" && "Hold mode can retry then.";
  return [REASONS[reason], other].filter(Boolean).join(" ");
}

export function whatItCost({ rescue, rescued, attempts, estimated }) {
  if (!rescue || attempts.length < 2) return null;
  const paid = rescue.dollars ? `${estimated ? "about " : ""}${dollars(rescue.dollars)}` : "no money";
  const money = rescue.dollars === null ? "tokens with no known price" : paid;
  return `${rescued ? "The rescue" : "Trying"} cost ${duration(rescue.seconds)} and ${money}.`;
}
