// What the page shows of a session: its events, folded into turns. No DOM and no network here.
//
// A turn is {id, key, question, files, blocks, ending, stage, changes}. A block has a `kind`: text, thinking, call,
// files, sources, output, surface, step or withdrawn. `ending` is the event that ended the turn.
// A `key` names the same turn or block in every transcript of the session. `changes` rises as its calls change.

import { Surface } from "../surface/surface.js";
import { isForStaff } from "./calls.js";
import { pressOf } from "./client_messages.js";
import { resultEvent } from "./history.js";

const MAX_SURFACES = 100; // in a turn
const TOO_MANY = { kind: "step", text: `Only ${MAX_SURFACES} surfaces are shown.` };

export class Transcript {
  turns = [];
  #draft = []; // the text and thinking of a round that has no verdict yet
  #surfaces = new Map(); // by id, the latest of each
  #calls = new Map(); // by id, `{call, turn}`. Staff may decide one of any turn
  #session;

  constructor(session) {
    this.#session = session;
  }

  get last() {
    return this.turns.at(-1);
  }

  get waitsForStaff() {
    return [...this.#calls.values()].some(({ call }) => isForStaff(call));
  }

  /** Unknown events are passed over. */
  apply(event) {
    // One with no id is the server's own, such as its note of a decision that came late.
    if (event.type === "message" && (event.id || !this.last)) return this.#begin(event);
    if (event.type === "rewind") return this.#rewind(event.messageId);
    if (!this.last) this.#begin({}); // a workflow has no question
    const turn = this.last;
    switch (event.type) {
      case "text":
      case "thinking":
        return this.#extendDraft(event.type, event.text);
      case "round":
        return this.#takeRound(event);
      case "discard":
        return this.#discard();
      case "earlier_calls":
        for (const call of event.calls) this.#call(call).isEarlier = true;
        for (const line of event.surfaces ?? []) this.#extendSurface(line);
        return event.results.forEach((result) => this.apply(resultEvent(result)));
      case "tool_use":
        return this.#call(event);
      case "approval_request":
        return Object.assign(this.#call(event), { approved: null, isReserved: event.reserved });
      case "approval":
        return this.#takeDecision(event);
      case "tool_result":
        return this.#takeResult(event);
      case "surface":
        return this.#extendSurface(event);
      case "step":
        return turn.blocks.push({ kind: "step", text: `${event.workflow}: ${event.step}` });
      case "progress":
        return (turn.stage = event.stage);
      case "error":
        this.#withdraw();
        return (turn.ending = event);
      case "done":
        this.#draft = [];
        if ("output" in event && event.stopReason !== "workflow") this.#takeOutput(event);
        return (turn.ending = event);
    }
  }

  #begin({ id, version = 1, text, parts = [] }) {
    const files = parts.filter((part) => part.type === "image" || part.type === "file");
    this.turns.push({ id, key: `${id}~${version}`, question: text ?? "", files, blocks: [], ending: null, stage: "sent", changes: 0 });
    this.#draft = [];
    const press = pressOf(this.last);
    if (!press) return;
    this.last.question = press.words;
    this.#surfaces.get(press.surfaceId)?.showSent(id, press);
  }

  #rewind(id) {
    const at = this.turns.findIndex((turn) => turn.id === id);
    const gone = at < 0 ? [] : this.turns.splice(at);
    for (const { id, earlier } of gone.flatMap((turn) => turn.blocks).filter((block) => block.kind === "surface").reverse()) {
      this.#surfaces.set(id, earlier && Object.assign(earlier, { later: null }));
    }
    for (const [id, { turn }] of this.#calls) if (gone.includes(turn)) this.#calls.delete(id);
    for (const surface of this.#surfaces.values()) {
      if (surface) surface.sends = surface.sends.filter((id) => !gone.some((turn) => turn.id === id));
    }
  }

  #extendDraft(kind, text) {
    if (!text) return;
    let block = this.#draft.find((block) => block.kind === kind);
    if (!block) {
      block = { kind, text: "" };
      this.#draft.push(block);
      this.last.blocks.push(block);
    }
    block.text += text;
  }

  /** The audited reply is the truth, whatever its deltas said. */
  #takeRound({ parts, thinking = "", sources = [] }) {
    const text = parts.map((part) => (part.type === "text" ? part.text : "")).join("");
    const drafted = (kind) => this.#draft.find((block) => block.kind === kind)?.text ?? "";
    if (drafted("text") !== text || drafted("thinking") !== thinking) {
      this.#withdraw();
      this.#extendDraft("thinking", thinking);
      this.#extendDraft("text", text);
    }
    this.#draft = [];
    if (sources.length) this.last.blocks.push({ kind: "sources", sources, text });
    for (const part of parts) if (part.type === "tool_use") this.#call(part);
  }

  /** It stands in place of its own JSON text. */
  #takeOutput({ text, output }) {
    const { blocks } = this.last;
    if (blocks.at(-1)?.kind === "text" && blocks.at(-1).text === text) blocks.pop();
    blocks.push({ kind: "output", output });
  }

  #withdraw() {
    this.last.blocks = this.last.blocks.filter((block) => !this.#draft.includes(block));
    this.#draft = [];
  }

  #discard() {
    this.#withdraw();
    const { blocks } = this.last;
    if (blocks.at(-1)?.kind !== "withdrawn") blocks.push({ kind: "withdrawn", count: 0 });
    blocks.at(-1).count++;
  }

  /** A new one is in the turn of the call that made it, or else in the last. */
  #call({ id, name, input, proposed, via }) {
    const parent = via && Object.assign(this.#call({ id: via }), { delegates: true });
    if (!this.#calls.has(id)) {
      const [call, turn] = [{ kind: "call", key: `call:${id}`, id, name, input, proposed }, this.#calls.get(via)?.turn ?? this.last];
      this.#calls.set(id, { call, turn });
      turn.blocks.push(call);
    }
    const { call, turn } = this.#calls.get(id);
    if (parent) call.delegate = parent.name;
    turn.changes++;
    return call;
  }

  #takeDecision({ id, approved, by, input }) {
    const call = Object.assign(this.#call({ id }), { approved, decidedBy: by });
    if (input) Object.assign(call, { proposed: call.proposed ?? call.input, input });
  }

  #takeResult(result) {
    const call = this.#call(result);
    if (result.status === "waiting") return (call.isDeferred = true); // it only lets the chat go on
    Object.assign(call, { result, decidedBy: result.decidedBy ?? call.decidedBy });
    if (result.files?.length) this.#calls.get(call.id).turn.blocks.push({ kind: "files", files: result.files });
  }

  /** In the turn of the call that showed it, which may be an old one. */
  #extendSurface({ surfaceId: id, line, callId }) {
    const turn = this.#calls.get(callId)?.turn ?? this.last;
    const shown = turn.blocks.filter((block) => block.kind === "surface");
    turn.changes++;
    const own = shown.find((surface) => surface.id === id);
    if (own) return own.add(line);
    if (shown.length >= MAX_SURFACES) return turn.blocks.includes(TOO_MANY) || turn.blocks.push(TOO_MANY);
    const latest = this.#surfaces.get(id);
    const isOutdated = this.turns.slice(this.turns.lastIndexOf(turn) + 1).some(({ blocks }) => blocks.includes(latest));
    const surface = new Surface(id, `surface:${JSON.stringify([this.#session, turn.key, id])}`, isOutdated ? null : latest);
    if (isOutdated) surface.later = latest;
    else this.#surfaces.set(id, surface);
    turn.blocks.push(surface);
    surface.add(line);
  }
}
