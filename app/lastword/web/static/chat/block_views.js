// A view for each kind of block: a node, and `update(state, isIdle, block)`, which is cheap if nothing changed.

import { markdown } from "../markdown/markdown.js";
import { el, fill, whenChanged } from "../shared/dom.js";
import { stringify } from "../shared/json.js";
import { patch } from "../shared/view.js";
import { callView } from "./calls.js";
import { fileList } from "./files.js";
import { sourceList } from "./sources.js";
import { surfaceView } from "./surfaces.js";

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
