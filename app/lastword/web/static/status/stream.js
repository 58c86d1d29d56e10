// One stream: its account, its facts, its attempts and its diagnostics.

import { h } from "../shared/view.js";
import { deliveredAt, labelOf, whatHappened, whoMustAct } from "./account.js";
import { advise } from "./diagnostics.js";
import { badge, copyable, count, dollars, duration, moment, plural, table } from "./format.js";
import { href, value } from "./place.js";
import { howItTookOver } from "./rescue.js";

export function streamView(stream, captures) {
  const [who, advice] = whoMustAct(stream);
  const label = labelOf(stream) + (stream.rescued ? ", after a rescue" : "");
  const found = diagnostics(stream);
  return [
    h("p", {}, h("a", { href: href({ before: value("before") }), "data-to-list": true, "data-back": true }, "← Back to the list")),
    h(
      "section",
      { class: "card account", "data-outcome": stream.outcome ?? "none" },
      h("h2", {}, badge(stream.outcome, label), stream.outcome && h("code", { class: "muted" }, stream.outcome)),
      h("p", {}, whatHappened(stream).join(" ")),
      h("p", {}, h("strong", {}, `Who must act: ${who}. `), advice),
    ),
    card("The request", h("dl", { class: "facts" }, facts(stream))),
    stream.attempts.length > 0 && card("Attempts", attemptTable(stream, captures)),
    ...tickets(stream, captures).map(ticket),
    found.length > 0 && card("Diagnostics", h("ul", { class: "diagnostics" }, found)),
  ];
}

function card(title, content) {
  return h("section", { class: "card" }, h("h2", {}, title), content);
}

function ticket([upstream, text]) {
  const copy = h("button", { type: "button", "data-copy": true, "aria-label": "Copy the text for a support ticket" }, "Copy");
  return card(`For the support of the provider behind ${upstream}`, h("div", { class: "ticket" }, h("pre", {}, text), copy));
}

function facts(stream) {
  const timed = (seconds) => (typeof seconds === "number" ? duration(seconds) : null);
  const tokens = Object.entries(stream.tokens ?? stream.usage ?? {}) // an older record has only `usage`
    .filter(([, number]) => number)
    .map(([kind, number]) => `${count(number)} ${kind.replace("_tokens", "").replaceAll("_", " ")}`);
  return Object.entries({
    "Provider's request id": stream.request_id && copyable(stream.request_id, "the provider's request id"),
    "Stream id": copyable(stream.id, "the stream id"),
    Began: moment(stream.time),
    Upstream: stream.upstream,
    Model: stream.model,
    Caller: stream.caller,
    Program: stream.client,
    "Trace id": stream.trace_id && copyable(stream.trace_id, "the trace id"),
    Path: h("code", {}, `${stream.method} ${stream.path}`),
    Dialect: stream.dialect && `${stream.dialect}, ${stream.streamed ? "streamed" : "not streamed"}`,
    Mode: stream.mode,
    "HTTP status to the client": stream.status,
    Duration: timed(stream.duration_seconds),
    "First content": timed(stream.first_content_seconds),
    "Longest gap": timed(stream.longest_gap_seconds),
    Tokens: [...tokens, ...(stream.estimated ? ["estimated"] : [])].join(", "),
    Cost: stream.unpriced ? "No price is known" : stream.cost_dollars && `${dollars(stream.cost_dollars)}${stream.estimated ? ", estimated" : ""}`,
  }).map(([name, fact]) => (fact ? h("div", {}, h("dt", {}, name), h("dd", {}, fact)) : null));
}

const attemptBadge = ({ kind, outcome }) => (kind === "dropped" ? badge(outcome, "Dropped") : badge(outcome));

function attemptTable({ id, attempts }, captures) {
  const download = (number) => h("a", { href: `api/streams/${id}/capture?attempt=${number}`, download: true }, "Download");
  const hasRescue = attempts.some(({ rescue }) => rescue);
  const rows = attempts.map((attempt, at) => ({
    key: at,
    cells: [
      [`${at + 1}. `, attemptBadge(attempt), attempt.error_type && h("code", { class: "cause" }, attempt.error_type)],
      ...(hasRescue ? [howItTookOver(attempt)] : []),
      [attempt.upstream, attempt.model].filter(Boolean).join(" / "),
      attempt.status ?? "–",
      duration(attempt.duration_seconds),
      attempt.request_id ? copyable(attempt.request_id, `the request id of attempt ${at + 1}`) : "–",
      ...(captures.length ? [captures.includes(at + 1) ? download(at + 1) : "–"] : []),
    ],
  }));
  return table("Attempts", ["Outcome", ...(hasRescue ? ["Rescue"] : []), "Upstream and model", "HTTP", "Took", "Provider's request id", ...(captures.length ? ["Capture"] : [])], rows);
}

/** Of the other attempts, a record keeps only the codes. One that got no reply has nothing to tell. */
function diagnostics(stream) {
  const { attempts, diagnostics: found, dropped_diagnostics: dropped } = stream;
  const given = deliveredAt(stream);
  const attempt = (at) => attempts.length > 1 && `attempt ${at + 1}`;
  const others = attempts.flatMap((each, at) => (each.status && at !== given && each.kind !== "dropped" ? each.diagnostic_codes : []).map((code) => diagnostic(code, [attempt(at)])));
  const own = ((attempts[given]?.status && found) || []).map(({ code, severity, index, event_type: type, details }) =>
    diagnostic(code, [severity, attempt(given), index !== null && `event ${index + 1}`, type], details),
  );
  const rest = dropped ? [h("li", { class: "muted" }, `Not kept: ${plural(dropped, "more diagnostic")}.`)] : [];
  return [...others, ...own, ...rest];
}

function diagnostic(code, where, details) {
  const { meaning, advice } = advise(code, details);
  const addsDetail = details && `${details}.`.toLowerCase() !== meaning.toLowerCase();
  return h(
    "li",
    {},
    h("p", {}, h("code", {}, code), h("span", { class: "muted" }, where.filter(Boolean).map((each) => ` · ${each}`))),
    h("p", {}, meaning, addsDetail && h("span", { class: "muted" }, ` (${details})`)),
    h("p", {}, h("strong", {}, "What to do: "), advice),
  );
}

const ENDINGS = {
  transport_closed: "the stream ended cleanly, before its final event",
  timeout: "nothing more came, until our deadline passed",
  invalid: "the reply claimed success, but broke the API's protocol",
};
const PROVIDERS_FAILURES = ["broken", "provider_error", "provider_cancelled", "no_reply"];

/**
 * Pairs of an upstream and a text for its provider's support: one for each that failed an attempt.
 * The text has nothing of ours that they can't use, and nothing of the prompt.
 */
function tickets(stream, captures) {
  const numbered = stream.attempts.map((attempt, at) => ({ ...attempt, number: at + 1 })).filter(({ kind }) => kind !== "dropped");
  const isDelivered = (attempt) => attempt.number === deliveredAt(stream) + 1;
  const failed = numbered.filter((attempt) =>
    isDelivered(attempt) && stream.must_act ? stream.must_act === "provider" : attempt.kind ? PROVIDERS_FAILURES.includes(attempt.kind) : attempt.fault === "upstream",
  );
  const about = (attempt) => [
    "",
    `Request id: ${attempt.request_id ?? "none was given"}`,
    attempt.model && `Model: ${attempt.model}`,
    `HTTP status: ${attempt.status ?? "no reply came"}`,
    `What happened: after ${duration(attempt.duration_seconds)}, ${ending(attempt, isDelivered(attempt) && stream)}`,
    isDelivered(attempt) && stream.event_count && `Events received: ${stream.event_count}`,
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
