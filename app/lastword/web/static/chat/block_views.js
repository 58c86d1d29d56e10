// A view for each kind of block: a node, and `update(state, isIdle, block)`, which is cheap if nothing changed.

import { markdown } from "../markdown/markdown.js";
import { button, el, fill, whenChanged } from "../shared/dom.js";
import { stringify } from "../shared/json.js";
import { patch } from "../shared/view.js";
import { fileList } from "./files.js";
import { sourceList } from "./sources.js";
import { surfaceView } from "./surfaces.js";

const CALL_STATES = {
  asking: "Needs approval",
  reserved: "Needs staff's approval",
  running: "Running…",
  browser: "Browser tool",
  delegated: "Waiting",
  closed: "No result",
  denied: "Denied",
  skipped: "Not run",
  unknown: "Result unknown",
  failed: "Failed",
  done: "Done",
  unseen: "No longer waits",
};
// The harness's words for a call that gave no result of its own. They are all that a session keeps.
const NO_RESULT = {
  denied: /^(The user|An approver) denied this call\./,
  skipped: /^(Not run: |There is no tool called |Invalid input|This call of \S+ was denied\.$)/,
  unknown: /^(No result: the turn ended first\.|\S+ gave no result within \S+ s\.$)/,
};
const BROWSER_TOOL =
  "This tool runs in your application's own page, so this one has no result to give. " +
  "Send a message to go on without it.";
const RESERVED = "Only staff can decide this. Their decision will show here. A new message withdraws the call.";

export const BLOCK_VIEWS = {
  text(block) {
    const node = el("div", { class: "markdown" });
    return { node, update: whenChanged(() => block.text, (text) => patch(node, markdown(text))) };
  },

  thinking(block) {
    const body = el("div", { dir: "auto" });
    const node = el("details", { class: "thinking" }, el("summary", {}, "Thinking"), body);
    return { node, update: growing(body, block) };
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

  call(call, { ask }) {
    const [label, facts] = [el("span", { class: "state" }), el("dl")];
    const by = call.delegate && [", for ", el("code", {}, call.delegate)];
    const earlier = call.isEarlier && el("span", { class: "muted" }, ", from another version of this chat");
    const decider = el("span", { class: "muted" });
    const summary = el("summary", {}, label, "Tool ", el("code", {}, call.name), by, decider, earlier);
    const details = el("details", {}, summary, facts);
    const node = el("div", { class: "card call", role: "group", "aria-label": `Tool ${call.name}` }, details);
    // The second half of a double click may land on the next call's button.
    const deciding = (approved) => (event) => event.detail < 2 && ask({ approval: { id: call.id, approved } });
    const choices = el("div", { class: "buttons" }, button("Deny", deciding(false)), button("Approve", deciding(true), { class: "primary" }));
    const fact = (name, text) => [el("dt", {}, name), el("dd", {}, el("pre", {}, text))];

    function show() {
      const standing = node.dataset.state;
      fill(label, CALL_STATES[standing]);
      fill(decider, call.decidedBy && [standing === "denied" ? ", denied by " : ", approved by ", el("bdi", {}, call.decidedBy)]);
      fill(facts, fact("Input", stringify(call.input, 2)), call.result && fact("Result", call.result.output));
      details.nextSibling?.remove();
      if (standing === "asking") node.append(choices);
      if (standing === "browser") node.append(el("p", { class: "muted" }, BROWSER_TOOL));
      if (standing === "reserved") node.append(el("p", { class: "muted" }, RESERVED));
      details.open ||= ["asking", "reserved", "browser"].includes(standing);
    }

    const repaint = whenChanged(() => `${node.dataset.state} ${Boolean(call.result)}`, show);
    function update(state, _, latest) {
      call = latest;
      node.dataset.state = standingOf(call, state);
      for (const choice of choices.children) choice.disabled = state !== "idle";
      repaint();
    }
    return { node, update };
  },
};

function standingOf({ result, approved, delegates, isReserved }, state) {
  if (result?.isUnseen) return "unseen";
  if (approved === false) return "denied";
  if (result?.isError) return Object.keys(NO_RESULT).find((name) => NO_RESULT[name].test(result.output)) ?? "failed";
  if (result) return "done";
  if (state === "past") return "closed";
  if (approved === null) return isReserved ? "reserved" : "asking";
  return ["running", "reconnecting"].includes(state) ? "running" : delegates ? "delegated" : "browser";
}

function growing(node, block) {
  const text = node.appendChild(new Text());
  return () => block.text.length > text.length && text.appendData(block.text.slice(text.length));
}
