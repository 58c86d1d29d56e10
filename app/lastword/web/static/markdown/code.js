import { button, el } from "../shared/dom.js";

export function codeBlock(text, language) {
  const code = el("code", {}, text);
  const copy = button("Copy", onCopy, { class: "quiet", "aria-live": "polite" });

  async function onCopy() {
    try {
      await navigator.clipboard.writeText(text);
      copy.textContent = "Copied";
    } catch {
      // Plain HTTP from another machine has no clipboard.
      getSelection().selectAllChildren(code);
      copy.textContent = "Selected";
    }
    setTimeout(() => (copy.textContent = "Copy"), 2000);
  }

  const bar = el("div", { class: "code-bar" }, el("span", {}, language.slice(0, 30)), copy);
  return el("div", { class: "code" }, bar, el("pre", {}, code));
}
