import { el } from "../shared/dom.js";
import { blocks } from "./blocks.js";

// A half-written line can look like a new block, and then turn out to belong to the one before.
const UNSETTLED_BLOCKS = 2;

/** Shows Markdown that grows. Only its last blocks are read and built again. */
export class Markdown {
  node = el("div", { class: "markdown" });
  #settled = 0; // characters
  #tail = [];

  /** `text` begins with the text of the last call. */
  show(text) {
    const lines = text.slice(this.#settled).split("\n");
    const found = blocks(lines.map((line) => (line.endsWith("\r") ? line.slice(0, -1) : line)));
    for (const { node } of this.#tail) node.remove();
    for (const { node } of found) this.node.append(node);
    this.#tail = found.slice(-UNSETTLED_BLOCKS);
    for (const line of lines.slice(0, this.#tail[0]?.start ?? 0)) this.#settled += line.length + 1;
  }
}
