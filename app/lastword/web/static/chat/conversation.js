// One session, kept in step with the server.
//
// There is one way to catch up, after a reload, a dropped connection or another tab's turn alike:
// read the history, then the events after its `lastEventId`. So nothing is missed or repeated.
// Each request names the last event that we know, and the server refuses it if there are more.

import { api, ApiError, getJson } from "../shared/api.js";
import { parse } from "../shared/json.js";
import { recall, remember } from "../shared/memory.js";
import { holdsUp } from "./calls.js";
import { eventsOfHistory } from "./history.js";
import { newId } from "./ids.js";
import { Transcript } from "./transcript.js";

const RETRY_MS = [0, 500, 1000, 2000, 5000];
const SILENCE_MS = 60_000; // four missed keep-alives: the connection is dead

export class Conversation {
  /** idle, loading, sending, running or reconnecting */
  state = "idle";
  agent = null;
  isStopping = false;
  /** The session's, when `refresh` last looked. */
  updatedAt = null;
  /** While a message with files is on its way, the share of it that has gone. */
  uploaded = null;
  #upload;
  #lastEventId = 0;
  #unconfirmed = new Map(); // by a message's id, what to call once the server has shown it back
  #hasLeft = false;
  #requests = new AbortController();
  #listener;

  /**
   * With no id, a session that the first message will create. `listener` has `changed()`, `ended(event)`
   * for a turn whose end was heard, and `wentBack(event)` for one that gave way to the earlier answer.
   */
  constructor(id, listener, freshId = newId("s")) {
    this.id = id ?? freshId;
    this.exists = id !== null;
    this.isLoaded = !this.exists;
    this.transcript = new Transcript(this.id);
    this.#listener = listener;
  }

  /** The turn runs on without us. A message that is on its way is seen through first. */
  leave() {
    this.#hasLeft = true;
    this.#enter(this.state);
  }

  async load() {
    if (this.state === "idle") await this.#work("loading", async () => (await this.#resume()) || this.#reconnect());
  }

  /** Catches up if the session has changed elsewhere, and else disturbs nothing. */
  async refresh() {
    if (!(this.exists || this.#unconfirmed.size) || this.state !== "idle") return;
    const stored = await this.#fetch({ maySignIn: false }).catch((error) => {
      if (this.exists || error.code !== "unknown_session") throw error; // else its first message has not arrived
    });
    if (!stored) return;
    if (stored.running || stored.lastEventId !== this.#lastEventId || !this.isLoaded) await this.load();
    this.updatedAt = stored.updatedAt;
  }

  /** Calls `onStored` once the server has shown back the message with this id. */
  expect(id, onStored) {
    this.#unconfirmed.set(id, onStored);
  }

  /** Sends `request`, which may be a promise, and follows the turn to its end. */
  ask(request, agent) {
    return this.#work("sending", async () => {
      const body = await request;
      if (!this.isLoaded && (await this.#readHistory()).running) throw new ApiError(409, "turn_running", "");
      const query = new URLSearchParams({ files: "links", ...(!this.exists && { agent }) });
      const response = await this.#post(`api/chat/events?${query}`, { ...body, sessionId: this.id, lastEventId: this.#lastEventId });
      if (!response) return {};
      if (body.regenerate || body.replaces) noteReplacing(this.id, this.transcript.last);
      this.exists = true;
      this.agent ??= agent;
      return (await this.#follow(response)) || this.#reconnect();
    });
  }

  cancelUpload() {
    this.#upload?.abort();
  }

  /** Null if its upload was cancelled. */
  async #post(url, body) {
    const options = { method: "POST", body, signal: this.#requests.signal };
    if (!body.files?.some(({ url }) => url.startsWith("data:"))) return api(url, options);
    const upload = (this.#upload = new AbortController());
    options.signal.addEventListener("abort", () => upload.abort());
    const onProgress = (share) => {
      if (this.#upload === upload) this.uploaded = share;
      this.#enter(this.state);
    };
    onProgress(0);
    try {
      return await api(url, { ...options, signal: upload.signal, onProgress });
    } catch (error) {
      if (upload.signal.aborted) return null;
      throw error;
    } finally {
      this.uploaded = this.#upload = null;
    }
  }

  /** If the server is out of reach, it is told once it is back. */
  async stop() {
    if (this.isStopping) return;
    this.isStopping = true;
    this.#enter(this.state);
    try {
      await this.#postStop();
    } catch (error) {
      this.isStopping &&= this.state === "reconnecting";
      this.#enter(this.state);
      throw error;
    }
  }

  #postStop() {
    return api(`api/chat/${encodeURIComponent(this.id)}/stop`, { method: "POST" });
  }

  /** `work` gives what `#resume` does. */
  async #work(state, work) {
    let end;
    this.#enter(state);
    try {
      end = await work();
      if (end?.wentBack) (await this.#resume().catch(falseIfRetryable)) || (await this.#reconnect());
    } catch (error) {
      if (!this.#requests.signal.aborted) throw error;
    } finally {
      this.isStopping = false;
      this.#enter("idle");
    }
    if (this.#hasLeft) return;
    if (hasGoneBack(this.id, this.transcript) || end?.wentBack) this.#listener.wentBack(end?.event);
    else if (end?.event) this.#listener.ended(end.event);
  }

  async #reconnect() {
    for (let tries = 0; !this.#requests.signal.aborted; tries++) {
      this.#enter("reconnecting");
      await new Promise((resolve) => setTimeout(resolve, RETRY_MS[tries] ?? RETRY_MS.at(-1)));
      const end = await this.#resume().catch(falseIfRetryable);
      if (end) return end;
    }
  }

  /** False if the turn's end is still to come. Else `{event, wentBack}`, if we heard it. */
  async #resume() {
    const stored = await this.#readHistory();
    if (!stored.running) return {};
    const options = { headers: { "last-event-id": stored.lastEventId }, signal: this.#requests.signal };
    if (this.isStopping) await this.#postStop().catch(falseIfRetryable);
    const response = await api(`api/chat/${encodeURIComponent(this.id)}/stream?files=links`, options).catch(falseIfRetryable);
    return response && this.#follow(response);
  }

  #fetch(options) {
    return getJson(`api/sessions/${encodeURIComponent(this.id)}?files=links`, { ...options, signal: this.#requests.signal });
  }

  async #readHistory() {
    const stored = await this.#fetch();
    this.exists = this.isLoaded = true;
    this.agent = stored.agent;
    this.transcript = new Transcript(this.id);
    this.#lastEventId = stored.lastEventId;
    for (const event of eventsOfHistory(stored)) this.#apply(event);
    return stored;
  }

  async #follow(response) {
    // A turn that we join may be silent for long. One that we began opens with an event.
    if (this.state !== "sending") this.#enter("running");
    let wentBack = false;
    for await (const { id, event } of eventsOf(response)) {
      this.#lastEventId = id;
      wentBack ||= event.type === "switch"; // to a branch, which only the history has
      this.#apply(event);
      if (event.type === "done" || event.type === "error") return { event, wentBack };
      this.#enter("running");
    }
    return false;
  }

  #apply(event) {
    this.transcript.apply(event);
    if (event.type !== "message" || !this.#unconfirmed.has(event.id)) return;
    this.#unconfirmed.get(event.id)();
    this.#unconfirmed.clear();
  }

  #enter(state) {
    this.state = state;
    const isDelivering = state === "sending" || (state === "running" && this.#unconfirmed.size > 0);
    if (!this.#hasLeft) this.#listener.changed();
    else if (!isDelivering) this.#requests.abort();
  }
}

/** False for a failure that waiting, or reading the history anew, may cure. */
function falseIfRetryable(error) {
  if (error.status === 0 || error.status >= 500 || error.code === "events_expired") return false;
  throw error;
}

/**
 * If an edit or a regeneration fails, the session goes back to the earlier answer, and its history keeps no trace
 * of that. So the tab notes the last turn before it asks: if that is on the path afterwards, the answer is back.
 */
function noteReplacing(session, turn) {
  remember(`replacing:${session}`, turn?.key ?? "");
}

/** True once. Ask when no turn is running. */
function hasGoneBack(session, { turns, last }) {
  const key = recall(`replacing:${session}`);
  const isBack = turns.some((turn) => turn.key === key);
  const mayYetFail = !isBack && last?.blocks.some(holdsUp);
  if (!mayYetFail) noteReplacing(session, null);
  return isBack;
}

/**
 * Each `{id, event}`, until the stream ends or breaks. The last event tells which it was.
 * EventSource is no use here: it can neither POST nor send a token.
 */
async function* eventsOf(response) {
  if (response.status === 204) return;
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  const close = () => reader.cancel().catch(() => {});
  let [partial, id] = ["", 0];
  try {
    for (;;) {
      const watchdog = setTimeout(close, SILENCE_MS);
      const { value, done } = await reader.read().catch(() => ({ done: true }));
      clearTimeout(watchdog);
      if (done) return;
      const lines = value.split("\n");
      lines[0] = partial + lines[0];
      partial = lines.pop();
      for (const line of lines) {
        if (line.startsWith("id:")) id = Number(line.slice(3));
        if (line.startsWith("data:")) yield { id, event: parse(line.slice(5)) };
      }
    }
  } finally {
    close();
  }
}
