import { button, el } from "./dom.js";

/** A modal form. Resolves to whether it was submitted. */
export function ask(title, content, action) {
  const buttons = el(
    "div",
    { class: "buttons" },
    button("Cancel", () => dialog.close()),
    el("button", { class: "primary", value: "yes" }, action),
  );
  const form = el("form", { method: "dialog" }, el("h2", {}, title), content, buttons);
  const dialog = el("dialog", { "aria-label": title }, form);
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    });
  });
}
