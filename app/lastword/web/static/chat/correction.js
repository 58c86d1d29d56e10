// A call's input in the staff's dialog, which they may correct before they approve.

import { button, el } from "../shared/dom.js";
import { parse, stringify } from "../shared/json.js";
import { isObject } from "../surface/data.js";

/** `read()` gives the corrected input, or undefined if it is unchanged. It throws if it is no JSON object. */
export function correctable(input) {
  const text = stringify(input, 2);
  const shown = el("pre", { "aria-label": "Input", tabindex: 0 }, text);
  const box = el("textarea", { "aria-label": "Corrected input", rows: Math.min(8, text.split("\n").length), spellcheck: "false", autocapitalize: "off" });
  const toggle = button("Change", () => edit(!box.isConnected), { class: "quiet" });

  function edit(isOn) {
    box.value = text;
    (isOn ? shown : box).replaceWith(isOn ? box : shown);
    toggle.textContent = isOn ? "Undo" : "Change";
    if (isOn) box.focus();
  }

  function read() {
    if (!box.isConnected) return undefined;
    const corrected = parse(box.value);
    if (!isObject(corrected)) throw new SyntaxError("It must be an object.");
    return stringify(corrected, 2) === text ? undefined : corrected;
  }

  return { node: el("div", { class: "correctable" }, shown, toggle), read };
}
