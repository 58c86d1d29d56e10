// One session, kept in step with the server.
//
// There is one way to catch up, after a reload, a dropped connection or another tab's turn alike:
// read the history, then the events after its `lastEventId`. So nothing is missed or repeated.
// Each request names the last event that we know, and the server refuses it if there are more.

import { api, ApiError, getJson } from "../shared/api.js";
import { eventsOfHistory } from "./history.js";
import { newId } from "./ids.js";
import { eventsOf } from "./sse.js";
import { Transcript } from "./transcript.js";

const RETRY_MS = [0, 500, 1000, 2000, 5000];

export class Conversation {
  /** idle, loading, sending, running or reconnecting */
  state = "idle";
  agent = null;
  isStopping = false;
  /** The session's, when `refresh` last looked. */
  updatedAt = null;
  #lastEventId = 0;
  #unconfirmed = new Map(); // by a message's id, what to call once the server has shown it back
  #hasLeft = false;
  #requests = new AbortController();
  #listener;

  /**
   * With no id, a session that the first message will create. `listener` has `changed()`, and
   * `ended(event, wentBack)` for a turn whose end was heard.
   */
  constructor(id, listener) {
    this.id = id ?? newId("s");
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
    if (!this.exists || this.state !== "idle") return;
    const { lastEventId, running, updatedAt } = await this.#fetch();
    if (running || lastEventId !== this.#lastEventId || !this.isLoaded) await this.load();
    this.updatedAt = updatedAt;
  }

  /** Sends `request`, which may be a promise, and follows the turn to its end. */
  ask(request, agent, onStored) {
    return this.#work("sending", async () => {
      const body = await request;
      if (!this.isLoaded && (await this.#readHistory()).running) throw new ApiError(409, "turn_running", "");
      if (onStored) this.#unconfirmed.set(body.messageId, onStored);
      const query = new URLSearchParams({ files: "links", ...(!this.exists && { agent }) });
      const response = await api(`api/chat/events?${query}`, {
        method: "POST",
        body: { ...body, sessionId: this.id, lastEventId: this.#lastEventId },
        signal: this.#requests.signal,
      });
      this.exists = true;
      this.agent ??= agent;
      return (await this.#follow(response)) || this.#reconnect();
    });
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
    if (end?.event && !this.#hasLeft) this.#listener.ended(end.event, end.wentBack);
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

  #fetch() {
    return getJson(`api/sessions/${encodeURIComponent(this.id)}?files=links`, { signal: this.#requests.signal });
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
