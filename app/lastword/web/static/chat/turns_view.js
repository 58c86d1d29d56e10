// Keeps the DOM in step with a transcript. Nodes stay while their turn or block does, and with them the reader's
// focus, selection, opened details and half-typed fields. Those with a `key` stay when the history is read anew, too.

import { directionOf } from "../shared/direction.js";
import { button, el, whenChanged } from "../shared/dom.js";
import { arrange } from "../shared/view.js";
import { BLOCK_VIEWS } from "./block_views.js";
import { isClientMessage } from "./client_messages.js";
import { fileList } from "./files.js";
import { verdictNode, verdictOf } from "./verdict.js";

/** Gives `show(turns, state)`. `actions` has `ask(request)` and `edit(turn)`, unless the chat is only to be read. */
export function turnsView(parent, actions) {
  const sync = children(parent, (turn) => turnView(turn, actions));
  return (turns, state) => sync(turns, (view, turn) => view.update(turn, turn === turns.at(-1) ? state : "past", state === "idle"));
}

function turnView(turn, actions) {
  const blocks = el("div", { class: "blocks" });
  const again = button("Regenerate", () => actions.ask({ regenerate: true }), { class: "quiet" });
  const ending = el("div", { class: "ending" }, el("div"), again);
  const edit = button("Edit", () => actions.edit(turn), { class: "quiet", hidden: !turn.id || isClientMessage(turn) });
  const look = isClientMessage(turn) ? "question framed" : "question";
  const words = turn.question !== "" && el("div", { class: look, dir: directionOf(turn.question) }, turn.question);
  const speaker = (name) => el("span", { class: "unseen" }, name);
  const asked = words || turn.files.length ? [speaker("You:"), fileList(turn.files), el("div", { class: "asked" }, edit, words)] : [];
  const node = el("article", { class: "turn" }, asked, speaker("Reply:"), blocks, ending);
  const sync = children(blocks, (block) => BLOCK_VIEWS[block.kind](block, actions));
  const showVerdict = whenChanged(
    (state) => JSON.stringify(verdictOf(turn, state)),
    (verdict) => ending.firstChild.replaceWith(verdictNode(JSON.parse(verdict))),
  );
  let shown;

  function update(latest, state, isIdle) {
    const standing = `${state} ${isIdle} ${latest.changes}`;
    if (state === "past" && latest === turn && standing === shown) return;
    [turn, shown] = [latest, standing];
    sync(turn.blocks, (view, block) => view.update(state, isIdle, block));
    edit.disabled = !isIdle;
    showVerdict(state);
    again.hidden = state !== "idle" || !turn.id;
  }
  return { node, update };
}

/** `create(item)` gives `{node, update}`, which is kept for as long as the item is there. */
function children(parent, create) {
  let views = new Map();
  const keyOf = (item) => item.key ?? item;
  return (items, update) => {
    views = new Map(items.map((item) => [keyOf(item), views.get(keyOf(item)) ?? create(item)]));
    arrange(parent, [...views.values()].map((view) => view.node));
    for (const item of items) update(views.get(keyOf(item)), item);
  };
}
