// The message box. What is typed stays, for each session, until the server has stored it.

import { recall, remember } from "../shared/memory.js";

const [form, box, sendButton, stopButton] = ["composer", "message", "send", "stop"].map((id) =>
  document.getElementById(id),
);
// A phone's Enter key is its only way to a new line, and focus there brings up the keyboard.
const isTouch = matchMedia("(pointer: coarse)");

export class Composer {
  #key = "draft:";

  constructor({ send, stop }) {
    form.addEventListener("submit", (event) => {
      event.preventDefault();
      if (box.value.trim() && !sendButton.disabled) send(box.value);
    });
    stopButton.addEventListener("click", stop);
    box.addEventListener("input", () => this.#changed());
    box.addEventListener("keydown", (event) => {
      // Safari ends a composition before the Enter that confirms it, which has code 229.
      if (event.isComposing || event.keyCode === 229) return;
      if (event.key === "Escape" && !stopButton.hidden) stop();
      if (event.key === "Enter" && !event.shiftKey && !isTouch.matches) {
        event.preventDefault();
        form.requestSubmit();
      }
    });
  }

  /** Shows a session's draft. `null` is the new session. */
  open(id) {
    this.#key = `draft:${id ?? ""}`;
    box.value = recall(this.#key);
    this.#changed();
  }

  /** The session has stored this text. Whatever was typed since stays. */
  delivered(id, text) {
    const rest = box.value.startsWith(text) ? box.value.slice(text.length) : box.value;
    remember(this.#key, "");
    remember(`draft:${id}`, rest);
    this.open(id);
  }

  show({ canSend, canStop }) {
    sendButton.disabled = !canSend;
    sendButton.hidden = canStop;
    stopButton.hidden = !canStop;
  }

  focus() {
    if (!isTouch.matches) box.focus();
  }

  #changed() {
    remember(this.#key, box.value);
    box.style.height = "auto";
    if (box.value) box.style.height = `${box.scrollHeight}px`;
  }
}
