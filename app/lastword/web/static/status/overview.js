// The counts: the headline figures, and the table by upstream and model.

import { describe } from "../shared/outcomes.js";
import { h } from "../shared/view.js";
import { badge, copyable, count, dollars, plural, share, sum, table, tally } from "./format.js";
import { FILTERS, OTHER_MODELS, WINDOWS, chosenWindow, href, value } from "./place.js";
import { RESCUE_COMMAND } from "./rescue.js";

export function windowLinks() {
  return Object.entries(WINDOWS).map(([window, label]) =>
    h("a", { href: href({ window }), "aria-current": window === chosenWindow() && "true" }, label),
  );
}

export function figures({ models, unaudited, cost }) {
  const over = (pick) => sum(models.map(pick));
  const [whole, due] = [over((row) => tally(row.outcomes).whole), over(answersDue)];
  const [silent, left, own] = ["silent_failures", "left_in_silence", "callers_own"].map((name) => over((row) => row[name]));
  const [lost, rescuable] = ["lost_without_rescue", "rescuable"].map((name) => over((row) => row[name]));
  const unjudged = sum(Object.values(unaudited));
  const figure = (name, show, number, note, isBad) =>
    h(
      "div",
      { class: "card", "data-key": name },
      h("dt", {}, h("a", { href: href({ show }), "data-to-list": true }, name)),
      h("dd", { class: isBad ? "number bad" : "number" }, number),
      h("dd", { class: "muted" }, note),
    );
  const leftOut = own > 0 && `, leaving out ${count(own)} that callers got wrong or stopped`;
  return [
    figure("Whole answers", "all", share(whole, due), [`${count(whole)} of ${plural(due, "reply", "replies")}`, leftOut]),
    figure("Failures that HTTP called 200", "silent", count(silent), "Attempts that broke after a good status", silent > 0),
    figure("Rescued", "rescued", count(over((row) => row.rescued)), "Answered by a later attempt or a fallback"),
    lost > 0 && figure("Rescue mode could have tried", "rescuable", count(rescuable), rescueNote(lost, rescuable)),
    left > 0 && figure("Left in a silence", "silence", count(left), "Clients that gave up waiting for the provider", true),
    unjudged > 0 && figure("Streams not audited", "unaudited", count(unjudged), `At ${Object.keys(unaudited).join(", ")}`, true),
    cost.total > 0 && figure("Cost of broken and retried replies", "troubled", dollars(cost.broken + cost.retried), costNote(cost)),
  ];
}

function answersDue(row) {
  return tally(row.outcomes).total - row.callers_own;
}

function rescueNote(lost, rescuable) {
  const command = [". Turn it on: ", h("code", { class: "command" }, RESCUE_COMMAND)];
  return [`Of ${plural(lost, "answer")} lost in observe or guard`, ...(rescuable > 0 ? command : [])];
}

function costNote({ total, estimated, unpriced_requests: unpriced }) {
  const guessed = estimated > 0 ? `, of which ${dollars(estimated)} is estimated` : "";
  return `Of ${dollars(total)} in all${guessed}${unpriced ? `. No price is known for ${plural(unpriced, "request")}` : ""}`;
}

export function modelTable({ models, base_paths: paths }, { streams }) {
  if (!models.length && value("model") && !value("q") && streams.some(({ outcome }) => outcome)) {
    const others = h("a", { href: href({ model: OTHER_MODELS }) }, "other models");
    return h("p", { class: "empty" }, "No provider has answered for this name, so the requests below are counted under ", others, ".");
  }
  // The log may hold nothing but a mistyped URL, and then the right ones are what is needed.
  if (!models.length) return [h("p", { class: "empty" }, "No replies in this window."), !FILTERS.some(value) && baseUrls(paths)];
  const trouble = (row) => tally(row.outcomes).total - tally(row.outcomes).whole + row.rescued;
  const name = (row) => `${row.upstream}/${row.model}`;
  const worstFirst = models.toSorted((a, b) => trouble(b) - trouble(a) || name(a).localeCompare(name(b)));
  const headings = ["Upstream and model", "Replies", "Whole", "Failed as 200", "Rescued", "Not whole"];
  return table("By upstream and model", headings, worstFirst.map(modelRow));
}

function modelRow(row) {
  const { upstream, model, outcomes, rescued, silent_failures: silent } = row;
  const { whole, total } = tally(outcomes);
  const link = (outcome, ...content) =>
    h("a", { href: href({ upstream, model, outcome, show: null }), "data-to-list": true }, ...content);
  const failures = Object.entries(outcomes)
    .filter(([outcome]) => !describe(outcome).successful)
    .sort((a, b) => b[1] - a[1])
    .map(([outcome, number]) => link(outcome, badge(outcome, `${describe(outcome).label} ${count(number)}`)));
  return {
    key: `${upstream}/${model}`,
    current: value("upstream") === upstream && value("model") === model,
    cells: [
      link(null, `${upstream} / ${model === OTHER_MODELS ? "other models" : model}`),
      count(total),
      share(whole, answersDue(row)),
      h("span", { class: silent ? "bad" : "muted" }, count(silent)),
      h("span", { class: !rescued && "muted" }, count(rescued)),
      h("span", { class: "badges" }, failures.length ? failures : "–"),
    ],
  };
}

export function welcome({ base_paths: paths }) {
  const words = "Give your client one of these as its base_url, and keep its own key. Its first reply will show here.";
  return [h("h2", {}, "No traffic yet"), h("p", { class: "muted" }, words), baseUrls(paths)];
}

export function baseUrls(paths) {
  const rows = Object.entries(paths).map(([name, path]) => ({
    key: name,
    cells: [name, copyable(location.origin + path, `the base_url of ${name}`)],
  }));
  return table("Base URLs", ["Upstream", "base_url"], rows);
}
