// A page of streams, and the filters that chose it.

import { describe } from "../shared/outcomes.js";
import { h } from "../shared/view.js";
import { labelOf } from "./account.js";
import { badge, moment, table } from "./format.js";
import { FILTERS, href, streamHref, value, values } from "./place.js";
import { shown } from "./source.js";

const HEADINGS = ["What happened", "Began", "Upstream and model", "Caller", "HTTP", "Provider's request id"];
// For each list: its name among the choices, its title, and what it says when it is empty.
const LISTS = {
  troubled: ["Failed or rescued", "Failures and rescues", "Nothing in this window has failed or needed a rescue."],
  silent: ["Failed as 200", "Requests with a failure that HTTP called 200", "No attempt in this window broke after a good status."],
  rescued: ["Rescued", "Rescues", "Nothing in this window was rescued."],
  rescuable: ["Rescuable", "Lost answers that rescue mode could have tried to save", "Rescue mode would have had nothing more to try in this window."],
  silence: ["Left in a silence", "Clients that left during a silence", "No client in this window gave up during a silence."],
  unaudited: ["Not audited", "Streams that were not audited", "Every stream in this window was audited."],
  all: ["All", "Requests", "No requests in this window."],
};

export function listTitle() {
  if (value("q")) return "Search results";
  return LISTS[shown()][1];
}

function chip(name, text, changes) {
  const link = { class: "chip", href: href(changes), "aria-label": `Remove the filter ${name}: ${text}` };
  return h("a", link, `${name}: ${text} ×`);
}

/** The filters of the whole page. */
export function chips() {
  return FILTERS.flatMap((name) =>
    values(name).map((text) => chip(name, text, { [name]: values(name).filter((other) => other !== text) })),
  );
}

export function callerOptions({ callers }) {
  const names = new Set([...callers.toSorted(), ...values("caller")]);
  return [h("option", { value: "" }, "All callers"), ...[...names].map((name) => h("option", { value: name }, name))];
}

export function listChoices() {
  if (value("q")) return chip("id", value("q"));
  const choices = Object.entries(LISTS).map(([list, [label]]) =>
    h("a", { href: href({ show: list }), "aria-current": shown() === list && "true" }, label),
  );
  return h("nav", { class: "choices", "aria-label": "Which requests" }, choices);
}

export function streamList({ streams, next }) {
  const turn = (label, before) => h("a", { href: href({ before, q: value("q") }), "data-to-list": true }, label);
  const turns = [value("before") && turn("Latest", null), next && turn("Older", next)].filter(Boolean);
  return [
    streams.length ? table(listTitle(), HEADINGS, streams.map(row)) : h("p", { class: "empty" }, whyEmpty()),
    turns.length > 0 && h("nav", { class: "paging", "aria-label": "Pages of the list" }, turns),
  ];
}

function whyEmpty() {
  if (value("q")) return "No stream has this id. One that is still running, or too old, is not in the log.";
  if (FILTERS.some(value)) return "Nothing in this window matches these filters.";
  return LISTS[shown()][2];
}

/** Of a rescue it shows the attempt that failed: that is the one to ask the provider about. */
function row(stream) {
  const { id, outcome, upstream, model, caller, attempts } = stream;
  const failed = stream.rescued && attempts.length > 1 ? attempts[0] : null;
  const label = failed ? `${describe(failed.outcome).label}, rescued` : stream.rescued ? "Rescued" : labelOf(stream);
  const sought = value("q") && attempts.find((attempt) => attempt.request_id === value("q").trim());
  const about = sought ?? failed ?? stream;
  return {
    key: id,
    cells: [
      [
        h("a", { href: streamHref(id) }, badge(failed?.outcome ?? outcome, label)),
        about.error_type && h("code", { class: "cause" }, about.error_type),
      ],
      moment(stream.time),
      stream.unaudited ? h("code", {}, stream.path) : [upstream, model].filter(Boolean).join(" / ") || "–",
      caller ? h("a", { class: "plain", href: href({ caller }), "data-to-list": true }, caller) : "–",
      about.status ?? "–",
      about.request_id ? h("code", {}, about.request_id) : "–",
    ],
  };
}
