// Markdown as a view. Only the elements named here can come of it, and none of them loads anything.

import { directionOf } from "../shared/direction.js";
import { copyText } from "../shared/dom.js";
import { linkProps } from "../shared/links.js";
import { h } from "../shared/view.js";
import { parseBlocks } from "./blocks.js";
import { parseInline, plainText } from "./inline.js";
import { Definitions, unescaped } from "./links.js";

const TASK = /^\[([ xX])\][ \t]+(?=\S)/;

export function markdown(text) {
  const { blocks, definitions } = parseBlocks(text);
  const inline = (text) => inlineViews(parseInline(text, definitions));
  const all = (blocks) => blocks.map((block) => VIEWS[block.type](block)).filter(Boolean);
  const VIEWS = {
    paragraph: ({ text, box }) => text && directed("p", {}, [box, ...inline(text)]),
    heading: ({ level, text }) => directed(`h${Math.min(6, level + 1)}`, {}, inline(text)), // the page has the h1
    rule: () => h("hr"),
    fence: ({ lines, info }) => codeBlock(lines.join("\n"), unescaped(info.trim().split(/\s/)[0])),
    indented: ({ lines }) => codeBlock(lines.join("\n"), ""),
    quote: ({ children }) => directed("blockquote", {}, all(children)),
    item: ({ children }) => h("li", { class: takeTask(children[0]) && "task" }, all(children)),

    list({ number, children }) {
      const isLoose = hasGap(children) || children.some((item) => hasGap(item.children));
      return directed(number ? "ol" : "ul", { start: number && Number(number), class: isLoose && "loose" }, all(children));
    },

    table({ rulers, rows: [head, ...body] }) {
      const aligned = rulers.map((ruler) => ruler.endsWith(":") && (ruler.startsWith(":") ? "center" : "right"));
      const row = (tag, cells) => h("tr", {}, cells.slice(0, rulers.length).map((cell, at) => h(tag, { class: aligned[at] }, inline(cell))));
      const parts = [h("thead", {}, row("th", head)), body.length > 0 && h("tbody", {}, body.map((cells) => row("td", cells)))];
      return directed("div", { class: "table" }, [h("table", {}, parts)]);
    },
  };
  return all(blocks);
}

/** With no blocks: emphasis, code and links only. */
export function inlineMarkdown(text) {
  return [directed("p", {}, inlineViews(parseInline(text, new Definitions())))];
}

/** An image is a link to it. A link that is in another, or is not to the web, is its text. */
function inlineViews(nodes, isInLink = false) {
  return nodes.flatMap((node) => {
    if (typeof node === "string") return node;
    if (node.url === undefined) return h(node.tag, {}, inlineViews(node.children, isInLink));
    const props = !isInLink && linkProps(node.url);
    const label = node.tag === "img" ? [node.children[0] ? `Image: ${node.children[0]}` : "Image"] : node.children;
    const views = inlineViews(label, isInLink || Boolean(props));
    return props ? h("a", props, views) : views;
  });
}

function directed(tag, props, children) {
  const view = h(tag, props, children);
  view.props.dir = directionOf(plainText(view.children));
  return view;
}

function hasGap(blocks) {
  return blocks.some((block, at) => at > 0 && block.start > blocks[at - 1].end + 1);
}

/** Turns a paragraph's opening `[x]` into its box. */
function takeTask(block) {
  const found = block?.type === "paragraph" && TASK.exec(block.text);
  if (!found) return false;
  block.text = block.text.slice(found[0].length);
  block.box = h("input", { type: "checkbox", disabled: true, checked: found[1] !== " " });
  return true;
}

function codeBlock(text, language) {
  const bar = h("div", { class: "code-bar" }, h("span", {}, language.slice(0, 30)), h("button", COPY, "Copy"));
  return h("div", { class: "code", dir: "ltr" }, bar, h("pre", {}, h("code", {}, text)));
}

const COPY = {
  type: "button",
  class: "quiet",
  "aria-live": "polite",
  // What it says is an attribute, which the patches of a growing text leave alone.
  async onclick({ currentTarget: button }) {
    button.ariaLabel = await copyText(button.closest(".code").querySelector("code"));
    setTimeout(() => (button.ariaLabel = null), 2000);
  },
};
