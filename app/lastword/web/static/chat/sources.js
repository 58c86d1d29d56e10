// The sources of a reply: each page once, with all its quotes, under the numbers by which the text cites it.

import { el } from "../shared/dom.js";
import { webLink } from "./files.js";

export function sourceList(sources, text) {
  const numbers = numbersInText(sources, text) ?? sources.map((_, at) => at + 1);
  const pages = new Map();
  sources.forEach((source, at) => {
    if (!pages.has(pageOf(source))) pages.set(pageOf(source), { ...source, marks: new Set(), quotes: new Set() });
    const { marks, quotes } = pages.get(pageOf(source));
    marks.add(`[${numbers[at]}]`);
    if (source.quote) quotes.add(source.quote);
  });
  const items = [...pages.values()].map(({ url, title, marks, quotes }) => {
    const quoted = [...quotes].map((quote) => el("q", { dir: "auto" }, quote));
    return el("li", { "data-marks": [...marks].join(" ") }, webLink(url, title || url || "A document"), quoted);
  });
  return el("ul", { class: "sources", "aria-label": "Sources" }, items);
}

const pageOf = ({ url, title }) => url ?? title;

/** Null unless each source's passage ends in one mark, such as [2], that no other page has. */
function numbersInText(sources, text) {
  const characters = [...text]; // as the server counts them
  const numbers = sources.map(({ end }) => {
    const [before, after] = [characters.slice(Math.max(0, end - 8), end), characters.slice(end, end + 8)];
    return end && (/\[(\d+)\]\W?$/.exec(before.join("")) ?? /^ ?\[(\d+)\]/.exec(after.join("")))?.[1];
  });
  const pages = new Map(numbers.map((number, at) => [number, pageOf(sources[at])]));
  return numbers.every((number, at) => number && pages.get(number) === pageOf(sources[at])) ? numbers : null;
}
