// Numbers, times and the small parts that several views have.

import { describe } from "../shared/outcomes.js";
import { h } from "../shared/view.js";

const HOUR = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
const DAY = { month: "short", day: "numeric" };

export const count = (number) => number.toLocaleString("en");
export const plural = (number, one, many = `${one}s`) => `${count(number)} ${number === 1 ? one : many}`;
export const sum = (numbers) => numbers.reduce((total, each) => total + each, 0);

/** Rounded down, so that only a clean record reads 100%. */
export function share(part, total) {
  if (!total) return "–";
  return part === total ? "100%" : `${(Math.floor((part * 1000) / total) / 10).toFixed(1)}%`;
}

export function duration(seconds) {
  return seconds < 1 ? `${Math.round(seconds * 1000)} ms` : `${seconds.toFixed(1)} s`;
}

export function dollars(amount) {
  const digits = amount > 0 && amount < 0.1 ? { maximumSignificantDigits: 2 } : {};
  return amount.toLocaleString("en", { style: "currency", currency: "USD", ...digits });
}

/** One that is exact to the second also names its zone, since it will be passed on. */
export function clock(date, { day = false, seconds = false } = {}) {
  return date.toLocaleString("en", { ...HOUR, ...(day && DAY), ...(seconds && { second: "2-digit", timeZoneName: "short" }) });
}

export function moment(text) {
  const date = new Date(text);
  const day = date.toDateString() !== new Date().toDateString();
  return h("time", { datetime: text, title: text }, clock(date, { day, seconds: true }));
}

/** How many replies there were, and how many were whole. */
export function tally(outcomes) {
  const pairs = Object.entries(outcomes);
  const whole = sum(pairs.map(([outcome, number]) => (describe(outcome).successful ? number : 0)));
  return { whole, total: sum(Object.values(outcomes)) };
}

export function badge(outcome, label = describe(outcome).label) {
  const mark = { class: "badge", "data-outcome": outcome ?? "none", title: outcome };
  return h("span", mark, h("span", { class: "dot" }), label);
}

export function copyable(text, what) {
  const copy = { type: "button", class: "quiet", "data-copy": true, "aria-label": `Copy ${what}` };
  return h("span", { class: "copyable" }, h("code", {}, text), h("button", copy, "Copy"));
}

/** Rows are {key, cells, current}. Each cell knows its heading, to stand alone on a phone. */
export function table(label, headings, rows) {
  const cell = (content, at) => h("td", { "data-heading": headings[at] }, h("div", {}, content));
  const row = ({ key, cells, current }) =>
    h("tr", { "data-key": key, class: current && "current" }, cells.map(cell));
  const head = h("tr", {}, headings.map((heading) => h("th", { scope: "col" }, heading)));
  return h("table", { "aria-label": label }, h("thead", {}, head), h("tbody", {}, rows.map(row)));
}
