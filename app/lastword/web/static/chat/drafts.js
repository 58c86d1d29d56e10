// What has been typed or attached in each chat, until the server has stored it.
// Text outlasts a reload. A file that was never sent does not.

import { recall, remember } from "../shared/memory.js";

const drafts = new Map();

/** `null` is the new chat. */
export function draftOf(id) {
  if (!drafts.has(id)) drafts.set(id, new Draft(id ?? ""));
  return drafts.get(id);
}

class Draft {
  #id;
  #message;
  // {text, original, files, replaces, isSent}. It shows for as long as the message that it replaces does,
  // and so it is back if the turn fails, and the session returns to that message.
  #edit;
  #deliveredId;
  isEditing = false;
  /** `{session, id, text, replaces}` of the message that was last sent, until the server has shown it back. */
  sending;

  constructor(id) {
    this.#id = id;
    this.#message = { text: recall(`draft:${id}`), files: [] };
    this.#edit = JSON.parse(recall(`edit:${id}`) || "null");
    this.sending = JSON.parse(recall(`sending:${id}`) || "null");
  }

  /** `{text, files}`, and for an edit `replaces`. */
  get shown() {
    return this.isEditing ? this.#edit : this.#message;
  }

  change(fields) {
    Object.assign(this.shown, fields);
    this.#save();
  }

  /** A rewrite of another message becomes an ordinary draft. */
  edit({ id, question, files }) {
    if (this.isEditing && this.#edit.replaces === id) return;
    if (this.isEditing && this.#edit.text !== this.#edit.original) this.#append(this.#edit);
    this.#edit = { text: question, original: question, files: files.map(({ url, name }) => ({ url, name })), replaces: id };
    this.isEditing = true;
    this.#save();
  }

  cancelEdit() {
    [this.#edit, this.isEditing] = [null, false];
    this.#save();
  }

  /** An edit whose message has gone in another window becomes an ordinary draft. */
  follow({ transcript, state, isLoaded }) {
    if (!this.#edit || !isLoaded) return;
    this.isEditing = transcript.turns.some((turn) => turn.id === this.#edit.replaces);
    if (this.isEditing || this.#edit.isSent || state !== "idle") return;
    this.#append(this.#edit);
    this.cancelEdit();
  }

  send(session, { id, text, replaces }) {
    this.sending = { session, id, text, replaces };
    this.#save();
  }

  /** The server has stored this. Whatever was typed or attached since stays. */
  delivered({ id, text, files = [], replaces }) {
    if (id === this.#deliveredId) return;
    [this.#deliveredId, this.sending] = [id, null];
    const message = this.#message;
    if (replaces) {
      if (this.#edit) this.#edit.isSent = true;
    } else {
      if (message.text.startsWith(text)) message.text = message.text.slice(text.length);
      message.files = message.files.filter((file) => !files.includes(file));
    }
    this.#save();
  }

  moveTo(other) {
    other.#append(this.#message);
    if (this.isEditing) other.#append(this.#edit);
    this.clear();
  }

  clear() {
    [this.#message, this.sending] = [{ text: "", files: [] }, null];
    this.cancelEdit();
  }

  #append({ text, files }) {
    const message = this.#message;
    message.text = [message.text, text].filter(Boolean).join("\n\n");
    message.files = [...message.files, ...files];
    this.#save();
  }

  #save() {
    const edit = this.#edit && { ...this.#edit, files: this.#edit.files.filter((file) => file.url) };
    remember(`draft:${this.#id}`, this.#message.text);
    remember(`edit:${this.#id}`, edit ? JSON.stringify(edit) : "");
    remember(`sending:${this.#id}`, this.sending ? JSON.stringify(this.sending) : "");
  }
}
