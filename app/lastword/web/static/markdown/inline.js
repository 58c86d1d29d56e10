// Emphasis, code spans and links, in one pass. A mark that is never closed stays as text.

import { el, fill } from "../shared/dom.js";

const MAX_OPEN_MARKS = 16; // bounds the search for an opener, and the depth of the result
const TOKEN = /\\[!-/:-@[-`{-~]|`+|\*+|_+|~+|!?\[|\]|\n|<https?:\/\/[^\s<>]{1,2000}>|https?:\/\/[^\s<>[\]`]+/g;
const TARGET = /\(([^\s()]{0,2000}(?:\([^\s()]{0,200}\)[^\s()]{0,2000})?)(?: "[^"\n]{0,200}")?\)/y;
const WORD = /[\p{L}\p{N}]/u;

/** Strings and elements. */
export function inline(text) {
  const out = [];
  const open = []; // {mark, at}: `out[at]` holds what is left of the mark's characters
  const closingTicks = tickFinder(text);
  let at = 0;

  function push(mark, characters) {
    if (open.push({ mark, at: out.push(characters) - 1 }) > MAX_OPEN_MARKS) open.shift();
  }

  function emphasis(run, before = " ", after = " ") {
    const mark = run[0];
    if (mark === "~" && run.length !== 2) return void out.push(run);
    const canClose = /\S/.test(before) && !(mark === "_" && WORD.test(after));
    const canOpen = /\S/.test(after) && !(mark === "_" && WORD.test(before));
    while (canClose && run && run.length <= 3) {
      const index = open.findLastIndex((opener) => opener.mark === mark);
      if (index < 0) break;
      const start = open[index].at;
      if (canOpen && run.length + out[start].length === 3) break; // as in *a **b** c*
      const used = Math.min(2, run.length, out[start].length);
      const tag = mark === "~" ? "del" : used === 2 ? "strong" : "em";
      out.push(el(tag, {}, out.splice(start + 1)));
      out[start] = out[start].slice(used);
      open.length = out[start] ? index + 1 : index;
      run = run.slice(used);
    }
    if (canOpen && run && run.length <= 3) push(mark, run);
    else out.push(run);
  }

  function closeBracket() {
    const index = open.findLastIndex((opener) => opener.mark === "[");
    TARGET.lastIndex = at;
    const target = index >= 0 && TARGET.exec(text);
    if (!target) {
      if (index >= 0) open.splice(index, 1);
      return void out.push("]");
    }
    const [bracket, ...label] = out.splice(open[index].at);
    open.length = index;
    // An image is never fetched: its URL could carry the conversation away.
    out.push(link(target[1], bracket === "![" ? ["Image: ", ...label] : label));
    at += target[0].length;
  }

  function codeSpan(ticks) {
    const end = closingTicks(ticks.length, at);
    if (end === undefined) return void out.push(ticks);
    const code = text.slice(at, end);
    const isPadded = code.startsWith(" ") && code.endsWith(" ") && code.trim();
    out.push(el("code", {}, isPadded ? code.slice(1, -1) : code));
    at = end + ticks.length;
  }

  function bareUrl(found) {
    let end = found.length;
    const trailing = found.includes("(") ? ".,;:!?*_~'\"" : ".,;:!?*_~'\")";
    while (trailing.includes(found[end - 1])) end--;
    out.push(link(found.slice(0, end), [found.slice(0, end)]));
    at -= found.length - end;
  }

  for (;;) {
    TOKEN.lastIndex = at;
    const found = TOKEN.exec(text);
    out.push(text.slice(at, found?.index));
    if (!found) return joined(out);
    const [token] = found;
    at = found.index + token.length;
    if (token[0] === "\\") out.push(token[1]);
    else if (token[0] === "`") codeSpan(token);
    else if (token[0] === "<") out.push(link(token.slice(1, -1), [token.slice(1, -1)]));
    else if (token[0] === "h") bareUrl(token);
    else if (token === "\n") out.push(el("br"));
    else if (token === "]") closeBracket();
    else if (token.endsWith("[")) push("[", token);
    else emphasis(token, text[found.index - 1], text[at]);
  }
}

/** Only an absolute web or mail address becomes a link. */
function link(target, label) {
  const span = el("span", {}, joined(label));
  if (!/^(https?:\/\/|mailto:)/i.test(target) || !URL.canParse(target)) return span;
  if (span.querySelector("a")) fill(span, span.textContent);
  const { href } = new URL(target);
  return el("a", { href, title: href, target: "_blank", rel: "noopener noreferrer" }, span);
}

/** Finds the next run of so many backticks. Calls move forward, so each run is passed once. */
function tickFinder(text) {
  const runs = new Map();
  for (const run of [...text.matchAll(/`+/g)].reverse()) {
    if (!runs.has(run[0].length)) runs.set(run[0].length, []);
    runs.get(run[0].length).push(run.index);
  }
  return (length, from) => {
    const starts = runs.get(length) ?? [];
    while (starts.at(-1) < from) starts.pop();
    return starts.at(-1);
  };
}

function joined(pieces) {
  const nodes = [];
  for (const piece of pieces) {
    if (typeof piece === "string" && typeof nodes.at(-1) === "string") nodes[nodes.length - 1] += piece;
    else if (piece) nodes.push(piece);
  }
  return nodes;
}
