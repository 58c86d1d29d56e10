// One record in plain words: what happened, and who must act.

import { describe } from "../shared/outcomes.js";
import { duration, plural } from "./format.js";
import { whatItCost, whatWasTried, whyNoMore } from "./rescue.js";

const WHO = { nobody: "nobody", caller: "the caller", operator: "whoever runs Lastword" };

export function labelOf({ unaudited, left_in_silence: left, outcome, error_type: type }) {
  if (unaudited) return "Not audited";
  if (left) return "Left in a silence";
  return outcome === "error" && type === "connection_reset" ? "Connection broke" : describe(outcome).label;
}

/** The index of the attempt that the client got. That is the last, unless it got nothing of those that followed. */
export const deliveredAt = (stream) => (stream.delivered_attempt ?? stream.attempts.length) - 1;
const delivered = (stream) => stream.attempts[deliveredAt(stream)];

export function whatHappened(stream) {
  const { attempts, status, outcome } = stream;
  const last = delivered(stream);
  const refused = stream.delivered_attempt && !attempts.at(-1).shown_bytes && attempts.at(-1);
  const kind = stream.source === "agent" ? "agent" : "client";
  const asker = `The ${kind}${stream.caller ? ` “${stream.caller}”` : ""}`;
  const target = stream.upstream ?? "an unknown upstream";
  const asked = `${asker} called ${stream.model ? `${stream.model} at ${target}` : target}.`;
  if (stream.error_type === "unaudited_stream") return [asked, "It was refused, as a stream in no dialect that Lastword knows."];
  if (stream.unaudited) return [asked, "This stream is in no dialect that Lastword knows. No mode applied, and a cut would not show."];
  if (!last) return [asked, `No provider was asked: the request ended in Lastword${code(stream.error_type)}.`];
  if (!outcome) return [asked, httpEnding(last), "Only a model's answer gets a verdict."].filter(Boolean);
  const movedOn = last.upstream !== stream.upstream || last.model !== stream.model;
  const wasSilent = last.fault === "upstream" && isSuccess(last.status);
  // Where the client got nothing of a rescue, that came after the ending that it did get.
  const [before, after] = stream.delivered_attempt ? [[], whatWasTried(stream)] : [whatWasTried(stream), []];
  return [
    asked,
    deliveredAt(stream) > 0 && `The first attempt ended as “${describe(attempts[0].outcome).label}”, and it took ${plural(attempts.length, "attempt")} in all.`,
    movedOn && `It went to the fallback ${[last.upstream, last.model].filter(Boolean).join(" / ")}.`,
    ...before,
    ending(stream, last),
    wasSilent && `The provider's HTTP status was ${last.status} all the same.`,
    wasSilent && isSuccess(status) && delivery(stream),
    ...after,
    whyNoMore(stream),
    refused && `The fallback ${refused.upstream} failed too${code(refused.error_type)}.`,
    refused?.kind === "key_refused" && "Check the key that Lastword holds for that.",
    whatItCost(stream),
  ].filter(Boolean);
}

/** Who, and the advice for them. The server has decided who. */
export function whoMustAct(stream) {
  const party = stream.must_act ?? partyOfOlder(stream);
  if (party === "provider") return [`the provider behind ${delivered(stream).upstream}`, providersPart(stream)];
  if (stream.unaudited && party !== "caller") return [WHO.operator, "If the path speaks a known dialect, name it in the upstream's setting paths."];
  if (party === "nobody") return nobodysPart(stream);
  return [WHO[party], party === "caller" ? callersPart(stream) : operatorsPart(stream)];
}

/** A record from before `must_act`. */
function partyOfOlder({ attempts, status, fault, error_type: type }) {
  if (type === "shutdown" || type?.startsWith("max_") || (!attempts.length && status >= 500)) return "operator";
  return attempts.length ? ({ upstream: "provider", client: "caller", lastword: "operator" }[fault] ?? "nobody") : "caller";
}

function nobodysPart({ outcome, diagnostics, rescued, upstream }) {
  if (diagnostics?.some(({ code }) => code === "unknown_stop_reason")) {
    return ["nobody on call", "The answer may well be whole. Say what its stop reason means, in this upstream's stop_reasons."];
  }
  if (outcome === "incomplete") return ["nobody on call", "If this is common, the application should raise its token limit or shorten its prompt."];
  if (outcome === "refusal") return ["nobody on call", "If this is common, look at the application's prompts and the provider's filters."];
  if (rescued) return ["nobody, for now", `The client got its answer. If rescues are common, take it up with ${upstream}.`];
  return ["nobody", outcome ? "The client got a whole answer." : "There is no verdict to act on."];
}

function callersPart(stream) {
  const [{ kind, outcome, error_type: type }, last] = [stream, delivered(stream)];
  if (!last) return "The request was refused or left unfinished. Check its URL, token and body.";
  if (kind === "rate_limited") return "Its key is over a rate limit. Slow down, or raise the limit.";
  if (kind === "key_refused") return "The provider refused its key: it is wrong, not allowed, or out of quota.";
  if (kind === "bad_request" || last.status >= 400) return "The provider rejected the request. Check its model name, its length and its parameters.";
  if (type === "client_timeout") return "It stopped reading or sending for longer than client_timeout.";
  return `${outcome === "cancelled" ? "It" : "It probably"} left. If nobody pressed stop, check its timeout and those of any proxy on the way.`;
}

function operatorsPart(stream) {
  const [{ kind, error_type: type }, last] = [stream, delivered(stream)];
  if (type === "shutdown") return "It shut down before the reply ended. The client can ask again.";
  if (!last) return "It could not take the request. See its log.";
  if (["key_refused", "rate_limited"].includes(kind)) return `Check the key that it holds for ${last.upstream}, and that key's limits.`;
  if (type?.startsWith("max_")) return `The reply passed one of its limits. Raise ${type}.`;
  if (kind === "unjudged") return "The auditor could not judge the reply. The diagnostics say why.";
  return "It could not take this reply. The error's type says why.";
}

function providersPart(stream) {
  const { status, error_type: type } = delivered(stream);
  if (stream.left_in_silence) return "To have such a reply tried again, set first_byte_timeout and idle_timeout below the client's own timeout.";
  if (type?.startsWith("connect_")) return "Check that it is up, and that Lastword can reach its base URL.";
  return `The client can ask again. If it recurs, send the provider the text below${status ? "" : ", and check the network on the way"}.`;
}

function httpEnding({ status, error_type: type, duration_seconds: seconds }) {
  if (status === null) return `No reply had come after ${duration(seconds)}${code(type)}.`;
  if (!isSuccess(status)) return `The provider answered HTTP ${status}${code(type)}.`;
  return type ? `The reply broke off after ${duration(seconds)}${code(type)}.` : "The reply was relayed unjudged.";
}

function ending(stream, last) {
  const after = `after ${duration(last.duration_seconds)}`;
  const { outcome, stop_reason: reason } = stream;
  if (stream.error_type === "shutdown") return `Lastword shut down ${after}.`;
  if (last.kind === "dropped") return "The client had begun to get that attempt when Lastword had to drop it.";
  if (last.fault === "lastword" && last.kind !== "unjudged") return `Lastword ended the reply ${after}${code(stream.error_type)}.`;
  const left = `The client left after ${duration(stream.duration_seconds)}`;
  if (stream.left_in_silence) return `The provider was silent for ${duration(stream.longest_gap_seconds ?? last.duration_seconds)}. ${left}.`;
  if (outcome === "cancelled" && last.outcome === "cancelled") return last.fault === "upstream" ? `The provider cancelled ${after}.` : `${left}.`;
  if (outcome === "cancelled") {
    const why = describe(last.outcome).successful ? "before it had read the answer" : "while Lastword waited to try again";
    return `${attemptEnding(stream, last)} ${left}, ${why}.`;
  }
  return `${attemptEnding(stream, last)}${reason && isAnswer(outcome) ? ` Its stop reason was “${reason}”.` : ""}`;
}

function attemptEnding(stream, last) {
  const { outcome, error_type: type } = last;
  const after = `after ${duration(last.duration_seconds)} and ${plural(stream.event_count ?? 0, "event")}`;
  if (!isSuccess(last.status)) return httpEnding(last);
  if (outcome === "transport_closed") return `The reply ended ${after}, without the model's last word.`;
  if (outcome === "timeout") return `A deadline passed ${after}${code(type)}.`;
  if (outcome === "error" && stream.finish_cause === "transport_error" && !stream.terminal_event) return `The connection broke ${after}${code(type)}.`;
  if (outcome === "error") return `The provider reported an error inside its reply${code(type ?? stream.stop_reason)}.`;
  if (stream.diagnostics?.some(({ code }) => code === "unknown_stop_reason")) return "The reply ended in a way that Lastword does not know.";
  return describe(outcome).meaning;
}

function delivery({ source, mode, outcome }) {
  if (source === "agent") return "The agent did not act on the broken reply.";
  if (!["transport_closed", "invalid"].includes(outcome)) return null;
  if (mode === "observe") return "In observe mode the client got the reply as it came, and may have taken it for whole. Guard mode would have ended it in an error.";
  return `It was delivered in ${mode} mode, which does not let a broken stream end quietly.`;
}

const isSuccess = (status) => status >= 200 && status < 300;
const isAnswer = (outcome) => !["error", "timeout", "transport_closed"].includes(outcome);
const code = (type) => (type ? ` (${type})` : "");
