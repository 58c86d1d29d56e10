// A tool call's card, and how the call stands.

import { button, el, fill, whenChanged } from "../shared/dom.js";
import { stringify } from "../shared/json.js";

const LABELS = {
  asking: "Needs approval",
  reserved: "Waiting for staff",
  running: "Running…",
  browser: "Browser tool",
  delegated: "Waiting",
  closed: "No result",
  unseen: "No longer waits",
  // The statuses of a result.
  done: "Done",
  failed: "Failed",
  denied: "Denied",
  not_run: "Not run",
  unknown: "Result unknown",
};
const ADVICE = {
  browser: "This tool runs in your application's own page, so this one has no result to give. Send a message to go on without it.",
  reserved: "Only staff can decide this. You can go on chatting, and their decision will show here.",
};

export function isForStaff(block) {
  return Boolean(block.isReserved) && block.approved === null && !block.result;
}

/** Its turn can't go on without it. One that was deferred lets the chat go on. */
export function holdsUp(block) {
  return block.kind === "call" && !block.result && !block.isDeferred;
}

export function callView(call, { ask }) {
  const [label, facts, remarks] = [el("span", { class: "state" }), el("dl"), el("span", { class: "muted" })];
  const by = call.delegate && [", for ", el("code", {}, call.delegate)];
  const details = el("details", {}, el("summary", {}, label, "Tool ", el("code", {}, call.name), by, remarks), facts);
  const footer = el("div", { class: "buttons" });
  const node = el("div", { class: "card call", role: "group", "aria-label": `Tool ${call.name}` }, details, ask && footer);
  // The second half of a double click may land on the next call's button.
  const deciding = (approved) => (event) => event.detail < 2 && ask({ approval: { id: call.id, approved } });
  const choices = {
    asking: [button("Deny", deciding(false)), button("Approve", deciding(true), { class: "primary" })],
    reserved: [button("Withdraw", deciding(false))],
  };
  const fact = (name, text) => [el("dt", {}, name), el("dd", {}, el("pre", {}, text))];

  function show() {
    const standing = node.dataset.state;
    const { input, proposed, result, decidedBy, isEarlier } = call;
    fill(label, LABELS[standing] ?? LABELS.unknown);
    fill(
      remarks,
      proposed && ", corrected by staff",
      decidedBy && [standing === "denied" ? ", denied by " : ", approved by ", el("bdi", {}, decidedBy)],
      isEarlier && ", from another version of this chat",
    );
    const inputs = proposed ? { "Corrected input": input, "The model's input": proposed } : { Input: input };
    fill(facts, ...Object.entries(inputs).map(([name, data]) => fact(name, stringify(data, 2))), result && result.output !== "" && fact("Result", result.output));
    fill(footer, ADVICE[standing] && el("p", { class: "muted" }, ADVICE[standing]), choices[standing]);
    details.open ||= footer.hasChildNodes();
  }

  const repaint = whenChanged(() => [node.dataset.state, call.result?.output.length, call.decidedBy, Boolean(call.proposed)].join(), show);
  function update(state, isIdle, latest) {
    call = latest;
    node.dataset.state = standingOf(call, state);
    for (const choice of Object.values(choices).flat()) choice.disabled = !isIdle;
    repaint();
  }
  return { node, update };
}

function standingOf(call, state) {
  const { result, approved, delegates, isDeferred } = call;
  if (result) return result.status;
  if (isForStaff(call)) return "reserved";
  if (isDeferred) return approved === null ? "asking" : approved && !delegates ? "running" : "delegated";
  if (state === "past") return "closed";
  if (approved === null) return "asking";
  if (approved === false) return "denied";
  return ["running", "reconnecting"].includes(state) ? "running" : delegates ? "delegated" : "browser";
}
