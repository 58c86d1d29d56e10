// Markdown's blocks. Each reader takes the lines and a start, and gives its node and where it
// ended, or nothing. A line is read once for each level of nesting, and the levels are bounded.

import { el } from "../shared/dom.js";
import { codeBlock } from "./code.js";
import { inline } from "./inline.js";

const MAX_DEPTH = 10; // deeper quotes and lists are shown as text
const FENCE = /^( *)(`{3,}(?!`)(?=[^`]*$)|~{3,})(.*)$/s;
const HEADING = /^ {0,3}(#{1,6}) /;
const QUOTE = /^ {0,3}> ?/;
const ITEM = /^( *)(?:[-+*]|(\d{1,9})[.)]) /;
const READERS = [fence, heading, rule, quote, list, table];

/** Each block's node, and the line at which it starts. */
export function blocks(lines, depth = 0) {
  const found = [];
  for (let at = 0; at < lines.length; ) {
    if (isBlank(lines[at])) {
      at++;
      continue;
    }
    let read;
    for (const reader of depth < MAX_DEPTH ? READERS : []) read ||= reader(lines, at, depth);
    const [node, end] = read || paragraph(lines, at);
    found.push({ node, start: at });
    at = end;
  }
  return found;
}

function fence(lines, at) {
  const [, indent, marks, info] = FENCE.exec(lines[at]) ?? [];
  if (!marks) return null;
  const closes = (line) => line.startsWith(marks) && /^(`+|~+)$/.test(line);
  const end = until(lines, at + 1, (line) => closes(line.trim()));
  const code = lines.slice(at + 1, end).map((line) => outdent(line, indent.length));
  return [codeBlock(code.join("\n"), info.trim().split(" ")[0]), end + 1];
}

function heading(lines, at) {
  const [prefix, marks] = HEADING.exec(lines[at]) ?? [];
  if (!marks) return null;
  // The page's own title is the h1.
  return [el(`h${Math.min(6, marks.length + 1)}`, {}, inline(lines[at].slice(prefix.length))), at + 1];
}

function rule(lines, at) {
  return isRule(lines[at]) && [el("hr"), at + 1];
}

function quote(lines, at, depth) {
  const end = until(lines, at, (line) => !QUOTE.test(line));
  const inner = lines.slice(at, end).map((line) => line.replace(QUOTE, ""));
  return end > at && [el("blockquote", {}, nested(inner, depth)), end];
}

function list(lines, at, depth) {
  const first = ITEM.exec(lines[at]);
  if (!first) return null;
  const items = [];
  for (let item = first; item && !item[2] === !first[2] && !isRule(lines[at]); ) {
    // Models indent by two under "1. " as well, so two is enough to belong to an item.
    const [prefix, indent] = item;
    const end = until(lines, at + 1, (line) => !isBlank(line) && indentOf(line) < indent.length + 2);
    const below = lines.slice(at + 1, end);
    const margin = Math.min(prefix.length, indentOf(below.find((line) => !isBlank(line)) ?? ""));
    const rest = below.map((line) => outdent(line, margin));
    items.push(el("li", {}, nested([lines[at].slice(prefix.length), ...rest], depth)));
    at = end;
    item = ITEM.exec(lines[at] ?? "");
  }
  return [el(first[2] ? "ol" : "ul", { start: first[2] }, items), at];
}

function table(lines, at) {
  if (!startsTable(lines, at)) return null;
  const aligns = cells(lines[at + 1]).map(
    (cell) => cell.endsWith(":") && (cell.startsWith(":") ? "center" : "right"),
  );
  const row = (tag, line) =>
    el("tr", {}, cells(line).map((cell, column) => el(tag, { class: aligns[column] }, inline(cell))));
  const end = until(lines, at + 2, (line) => !line.includes("|"));
  const body = el("tbody", {}, lines.slice(at + 2, end).map((line) => row("td", line)));
  const node = el("table", {}, el("thead", {}, row("th", lines[at])), body);
  return [el("div", { class: "table" }, node), end];
}

function paragraph(lines, at) {
  const opens = (line) => [FENCE, HEADING, QUOTE, ITEM].some((start) => start.test(line));
  const ends = (line, n) => isBlank(line) || opens(line) || isRule(line) || startsTable(lines, n);
  const end = until(lines, at + 1, ends);
  const text = lines.slice(at, end).map((line) => line.trim());
  return [el("p", {}, inline(text.join("\n"))), end];
}

function startsTable(lines, at) {
  if (!lines[at].includes("|") || !lines[at + 1]?.includes("|")) return false;
  const rulers = cells(lines[at + 1]);
  return rulers.every((cell) => /^:?-+:?$/.test(cell)) && rulers.length === cells(lines[at]).length;
}

function cells(line) {
  const inner = line.trim().replace(/^\||(?<!\\)\|$/g, "");
  return inner.split(/(?<!\\)\|/).map((cell) => cell.trim().replaceAll("\\|", "|"));
}

function until(lines, at, stops) {
  while (at < lines.length && !stops(lines[at], at)) at++;
  return at;
}

const nested = (lines, depth) => blocks(lines, depth + 1).map((block) => block.node);
const isBlank = (line) => !line.trim();
const isRule = (line) => /^(-{3,}|\*{3,}|_{3,})$/.test(line.replaceAll(" ", ""));
const indentOf = (line) => /^[ \t]*/.exec(line)[0].replaceAll("\t", "    ").length;

function outdent(line, columns) {
  let at = 0;
  for (; columns > 0 && (line[at] === " " || line[at] === "\t"); at++) {
    columns -= line[at] === "\t" ? 4 : 1;
  }
  return line.slice(at);
}
