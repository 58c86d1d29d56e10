import { button, el } from "./dom.js";

/** A modal form. Resolves to whether it was submitted. */
export async function ask(title, content, action) {
  const buttons = el(
    "div",
    { class: "buttons" },
    button("Cancel", () => dialog.close()),
    el("button", { class: "primary", value: "yes" }, action),
  );
  const form = el("form", { method: "dialog" }, el("h2", {}, title), content, buttons);
  const dialog = el("dialog", { "aria-label": title }, form);
  await showModal(dialog);
  return dialog.returnValue === "yes";
}

/** Resolves once it is closed, and gone from the page. */
export async function showModal(dialog) {
  document.body.appendChild(dialog).showModal();
  await new Promise((resolve) => dialog.addEventListener("close", resolve));
  dialog.remove();
}
