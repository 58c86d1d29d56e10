// The message box, which shows a draft. Send and Stop each keep a place of their own, so the second
// half of a double click can't land on the other.

import { button, byId, el, fill, whenChanged } from "../shared/dom.js";
import { contentOf, RefusedFile } from "./attachments.js";

const [form, box, sendButton, stopButton, picker] = ["composer", "message", "send", "stop", "picker"].map(byId);
// A phone's Enter key is its only way to a new line, and focus there brings up the keyboard.
const isTouch = matchMedia("(pointer: coarse)");

export class Composer {
  #draft;
  #showFiles = whenChanged(
    () => this.#draft.shown.files,
    (files) => fill(byId("attached"), files.map((file) => this.#chip(file))),
  );

  constructor({ send, stop, cancelUpload, refused }) {
    form.addEventListener("submit", (event) => {
      event.preventDefault();
      const { text, files, replaces } = this.#draft.shown;
      if (!text.trim() && !files.length) return;
      if (!sendButton.disabled) send({ text, files, replaces });
      else if (!stopButton.hidden) fill(byId("hint"), "Not sent yet. Wait for the reply, or stop it.");
    });
    stopButton.addEventListener("click", stop);
    byId("cancel-upload").addEventListener("click", cancelUpload);
    byId("cancel-edit").addEventListener("click", () => this.#cancelEdit());
    box.addEventListener("input", () => {
      this.#change({ text: box.value });
      fitBox();
    });
    box.addEventListener("keydown", (event) => {
      // Safari ends a composition before the Enter that confirms it, which has code 229.
      if (event.isComposing || event.keyCode === 229) return;
      if (event.key === "Escape" && !stopButton.hidden && !event.repeat) stop();
      if (event.key === "Enter" && !event.shiftKey && !isTouch.matches) {
        event.preventDefault();
        form.requestSubmit();
      }
    });
    onFiles((files) => this.#attach([...files]).catch(refused));
  }

  open(draft) {
    this.#draft = draft;
    this.#showDraft();
  }

  /** `uploaded` is the share of a message with files that has gone, or null. */
  show({ canSend, canStop, isStopping, uploaded }) {
    byId("upload").hidden = uploaded === null;
    byId("uploaded").value = uploaded ?? 0;
    byId("cancel-upload").disabled = uploaded === 1; // the server has it
    sendButton.disabled = !canSend;
    stopButton.hidden = !canStop;
    stopButton.disabled = isStopping;
    if (!canStop) fill(byId("hint"));
    this.#showDraft();
  }

  focus() {
    if (!isTouch.matches) box.focus();
  }

  /** They are attached at once, so that Send waits for their check. */
  async #attach(files) {
    const message = this.#draft.shown;
    this.#change({ files: [...message.files, ...files] });
    this.focus();
    const checks = await Promise.allSettled(files.map(contentOf));
    const refused = files.filter((_, at) => checks[at].reason);
    if (!refused.length) return;
    message.files = message.files.filter((file) => !refused.includes(file));
    this.#showFiles();
    throw new RefusedFile(checks.flatMap(({ reason }) => reason?.message ?? []).join(" "));
  }

  #change(fields) {
    this.#draft.change({ ...fields, isSent: false });
    this.#showFiles();
  }

  #cancelEdit() {
    this.#draft.cancelEdit();
    this.#showDraft();
    this.focus();
  }

  #showDraft() {
    byId("editing").hidden = !this.#draft.isEditing;
    this.#showFiles();
    const text = this.#draft.shown.text.replace(/\r\n?/g, "\n"); // as the box will have it
    if (box.value === text) return;
    box.value = text;
    fitBox();
  }

  #chip(file) {
    const name = file.name || "File";
    const remove = () => this.#change({ files: this.#draft.shown.files.filter((other) => other !== file) });
    return el("li", {}, el("span", { dir: "auto" }, name), button("×", remove, { class: "quiet", "aria-label": `Remove ${name}` }));
  }
}

function fitBox() {
  box.style.height = "auto";
  if (box.value) box.style.height = `${box.scrollHeight}px`;
}

/** Files come by the button, by a paste into the box, or by a drop anywhere on the page. */
function onFiles(take) {
  byId("attach").addEventListener("click", () => picker.click());
  picker.addEventListener("change", () => {
    take(picker.files);
    picker.value = "";
  });
  box.addEventListener("paste", (event) => {
    const { files, types } = event.clipboardData;
    // A spreadsheet's cells come as text, markup and a picture at once. The text is what is meant.
    if (!files.length || (types.includes("text/plain") && types.includes("text/html"))) return;
    event.preventDefault();
    take(files);
  });
  for (const type of ["dragover", "dragleave", "drop"]) {
    addEventListener(type, (event) => {
      if (!event.dataTransfer.types.includes("Files")) return;
      event.preventDefault();
      form.classList.toggle("target", type === "dragover");
      if (type === "drop") take(event.dataTransfer.files);
    });
  }
}
