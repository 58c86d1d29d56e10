// A page of streams, and the filters that chose it.

import { el } from "../shared/dom.js";
import { describe } from "../shared/outcomes.js";
import { badge, moment, table } from "./format.js";
import { FILTERS, href, streamHref, value, values } from "./place.js";
import { showsAll } from "./source.js";

const HEADINGS = ["What happened", "Began", "Upstream and model", "Caller", "HTTP", "Provider's request id"];

export function listTitle() {
  if (value("q")) return "Search results";
  return showsAll() ? "Recent requests" : "Recent failures and rescues";
}

export function filters() {
  const chip = (name, text, changes) => {
    const link = { class: "chip", href: href(changes), "aria-label": `Remove the filter ${name}: ${text}` };
    return el("a", link, `${name}: ${text} ×`);
  };
  if (value("q")) return chip("id", value("q"));
  const chips = FILTERS.flatMap((name) =>
    values(name).map((text) => chip(name, text, { [name]: values(name).filter((other) => other !== text) })),
  );
  const choice = (label, show) =>
    el("a", { href: href({ show }), "aria-current": showsAll() === (show === "all") && "true" }, label);
  const choices = [choice("Failed or rescued", null), choice("All", "all")];
  return [...chips, !value("outcome") && el("nav", { class: "choices", "aria-label": "Which requests" }, choices)];
}

export function streamList({ streams, next }) {
  const turn = (label, before) => el("a", { href: href({ before, q: value("q") }), "data-to-list": true }, label);
  const turns = [value("before") && turn("Latest", null), next && turn("Older", next)].filter(Boolean);
  return [
    streams.length ? table(listTitle(), HEADINGS, streams.map(row)) : el("p", { class: "empty" }, whyEmpty()),
    turns.length > 0 && el("nav", { class: "paging", "aria-label": "Pages of the list" }, turns),
  ];
}

function whyEmpty() {
  if (value("q")) return "No stream has this id. One that is still running, or too old, is not in the log.";
  if (FILTERS.some(value)) return "Nothing matches these filters.";
  return showsAll() ? "No requests." : "Nothing in the log has failed or needed a rescue.";
}

/** Of a rescue it shows the attempt that failed: that is the one to ask the provider about. */
function row(stream) {
  const { id, outcome, upstream, model, caller, attempts } = stream;
  const failed = stream.rescued && attempts.length > 1 ? attempts[0] : null;
  const label = failed ? `${describe(failed.outcome).label}, rescued` : stream.rescued ? "Rescued" : undefined;
  const sought = value("q") && attempts.find((attempt) => attempt.request_id === value("q").trim());
  const shown = sought ?? failed ?? stream;
  return {
    key: id,
    cells: [
      el("a", { href: streamHref(id) }, badge(failed?.outcome ?? outcome, label)),
      moment(stream.time),
      [upstream, model].filter(Boolean).join(" / ") || "–",
      caller ? el("a", { class: "plain", href: href({ caller }), "data-to-list": true }, caller) : "–",
      shown.status ?? "–",
      shown.request_id ? el("code", {}, shown.request_id) : "–",
    ],
  };
}
