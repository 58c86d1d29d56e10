// How a surface is shown in a conversation.

import { el } from "../shared/dom.js";
import { h, patch } from "../shared/view.js";
import { pressRequest } from "./client_messages.js";

export function surfaceView(surface, { ask }) {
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
