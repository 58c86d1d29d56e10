// A text for the provider's support. It has nothing of ours that they can't use, and nothing of the prompt.

import { duration } from "./format.js";

const ENDINGS = {
  transport_closed: "the stream ended cleanly, before its final event",
  timeout: "nothing more came, until our deadline passed",
  invalid: "the reply claimed success, but broke the API's protocol",
};
const PROVIDERS_FAILURES = ["broken", "provider_error", "provider_cancelled", "no_reply"];

/** Pairs of an upstream and a text: one for each whose provider failed an attempt. */
export function tickets(stream, captures) {
  const numbered = stream.attempts.map((attempt, at) => ({ ...attempt, number: at + 1 }));
  const isLast = (attempt) => attempt.number === numbered.length;
  const failed = numbered.filter((attempt) =>
    isLast(attempt) && stream.must_act ? stream.must_act === "provider" : attempt.kind ? PROVIDERS_FAILURES.includes(attempt.kind) : attempt.fault === "upstream",
  );
  const about = (attempt) => [
    "",
    `Request id: ${attempt.request_id ?? "none was given"}`,
    attempt.model && `Model: ${attempt.model}`,
    `HTTP status: ${attempt.status ?? "no reply came"}`,
    `What happened: after ${duration(attempt.duration_seconds)}, ${ending(attempt, isLast(attempt) && stream)}`,
    isLast(attempt) && stream.event_count && `Events received: ${stream.event_count}`,
    attempt.status && attempt.diagnostic_codes.length && `Our checks found: ${attempt.diagnostic_codes.join(", ")}`,
    captures.includes(attempt.number) && "We have the reply's bytes, with their timing.",
  ];
  const kind = stream.streamed ? "A streamed request" : "A request";
  const [, path = stream.path] = stream.path.match(`^(?:/api/llm)?/${stream.upstream}(/.*)`) ?? [];
  const head = [`${kind} to ${stream.method} ${path} failed.`, `Sent at: ${new Date(stream.time).toISOString()}`];
  const text = (attempts) => [...head, ...attempts.flatMap(about)].filter((line) => line || line === "").join("\n");
  const upstreams = new Set(failed.map(({ upstream }) => upstream));
  return [...upstreams].map((name) => [name, text(failed.filter(({ upstream }) => upstream === name))]);
}

function ending({ outcome, status, error_type: type }, stream) {
  if (stream.left_in_silence) return `our client gave up, having had nothing for ${duration(stream.longest_gap_seconds ?? stream.attempts.at(-1).duration_seconds)}`;
  if (type === "connection_reset") return "the connection was closed before the reply's end";
  if (type?.startsWith("connect_")) return "we could not connect";
  if (outcome === "cancelled") return "the reply was cancelled on your side";
  const where = status >= 200 && status < 300 ? " inside the reply" : "";
  return ENDINGS[outcome] ?? `we got an error${where}${type ? ` (${type})` : ""}`;
}
