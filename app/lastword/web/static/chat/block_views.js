// A view for each kind of block: a node, and `update(state, isIdle, block)`, which is cheap if nothing changed.

import { markdown } from "../markdown/markdown.js";
import { el, fill, whenChanged } from "../shared/dom.js";
import { stringify } from "../shared/json.js";
import { h, patch } from "../shared/view.js";
import { callView } from "./calls.js";
import { pressRequest } from "./client_messages.js";
import { fileList, webLink } from "./files.js";

export const BLOCK_VIEWS = {
  text(block) {
    const node = el("div", { class: "markdown" });
    return { node, update: whenChanged(() => block.text, (text) => patch(node, markdown(text))) };
  },

  thinking(block) {
    const body = el("div", { dir: "auto" });
    const node = el("details", { class: "thinking" }, el("summary", {}, "Thinking"), body);
    return { node, update: whenChanged(() => block.text, (text) => patch(body, text)) };
  },

  surface: surfaceView,

  files(block) {
    return { node: fileList(block.files), update() {} };
  },

  sources(block) {
    return { node: sourceList(block.sources, block.text), update() {} };
  },

  output(block) {
    const body = el("pre", {}, stringify(block.output, 2));
    return { node: el("details", { class: "card output", open: true }, el("summary", {}, "Result"), body), update() {} };
  },

  step(block) {
    return { node: el("p", { class: "step" }, block.text), update() {} };
  },

  withdrawn(block) {
    const node = el("p", { class: "withdrawn" });
    const words = (count) =>
      count === 1 ? "A draft was withdrawn unfinished." : `${count} drafts were withdrawn unfinished.`;
    return { node, update: whenChanged(() => block.count, (count) => fill(node, words(count))) };
  },

  call: callView,
};

function surfaceView(surface, { ask }) {
  const node = el("fieldset", { class: "surface", "aria-label": `Surface ${surface.id}` });
  const page = {
    redraw,
    press(number) {
      ask(pressRequest(surface, number));
      redraw();
    },
  };
  let drawn;

  function redraw() {
    page.isLocked = !ask || surface.isSent;
    const { view, problem } = surface.draw(page);
    const shown = problem ? h("p", {}, h("strong", {}, "This can't be shown"), `In the agent's surface, ${problem}.`) : view;
    patch(node, shown || (surface.text && h("pre", {}, surface.text)), view && note());
    node.disabled = Boolean(view && surface.later);
  }

  function note() {
    if (surface.later) return h("p", { class: "muted" }, surface.later.components ? "There is a newer version below." : "This is closed.");
    const again = ask && h("button", { type: "button", class: "quiet", disabled: page.isBusy, onclick: reopen }, "Use again");
    return surface.isSent && h("p", { class: "muted sent" }, "This was sent.", again);
  }

  function reopen() {
    surface.reopen();
    redraw();
    node.querySelector(":is(input, textarea, button):enabled")?.focus();
  }

  function update(state, isIdle, latest) {
    Object.assign(page, { isBusy: !isIdle, isPartial: state === "running" || state === "reconnecting" });
    const standing = [latest.size, latest.later?.size, latest.sends.length, page.isBusy, page.isPartial].join();
    if (latest === surface && standing === drawn) return;
    [surface, drawn] = [latest, standing];
    redraw();
  }
  return { node, update };
}

/** Each page once, with all its quotes, under the numbers by which the text cites it. */
function sourceList(sources, text) {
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
