// What the page shows of a session: its events, folded into turns. No DOM and no network here.
//
// A turn is {id, version, key, question, files, blocks, ending, stage}. A block has a `kind`: text, thinking, call,
// files, sources, output, surface, step or withdrawn. `ending` is the event that ended the turn.
// A `key` names the same turn or block in every transcript of the session.

import { Surface } from "../surface/surface.js";
import { pressOf } from "./client_messages.js";
import { resultEvent } from "./history.js";

const MAX_SURFACES = 100; // in a turn
const TOO_MANY = { kind: "step", text: `Only ${MAX_SURFACES} surfaces are shown.` };

export class Transcript {
  turns = [];
  #draft = []; // the text and thinking of a round that has no verdict yet
  #surfaces = new Map(); // by id, the latest of each
  #session;

  constructor(session) {
    this.#session = session;
  }

  get last() {
    return this.turns.at(-1);
  }

  /** Unknown events are passed over. */
  apply(event) {
    // One with no id is the server's own, and asks the model to correct its typed result.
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
        return event.results.forEach((result) => this.apply(resultEvent(result)));
      case "tool_use":
        return this.#call(event);
      case "approval_request":
        return Object.assign(this.#call(event), { approved: null, isReserved: event.reserved });
      case "approval":
        return Object.assign(this.#call(event), { approved: event.approved, decidedBy: event.by });
      case "tool_result":
        if (event.files?.length) turn.blocks.push({ kind: "files", files: event.files });
        if (event.decidedBy) this.#call(event).decidedBy = event.decidedBy; // only the history has it here
        return Object.assign(this.#call(event), { result: event });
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
    this.turns.push({ id, version, key: `${id}~${version}`, question: text ?? "", files, blocks: [], ending: null, stage: "sent" });
    this.#draft = [];
    const press = pressOf(this.last);
    if (press) this.#surfaces.get(press.surfaceId)?.showSent(id, press);
  }

  #rewind(id) {
    const at = this.turns.findIndex((turn) => turn.id === id);
    const gone = at < 0 ? [] : this.turns.splice(at);
    for (const { id, earlier } of gone.flatMap((turn) => turn.blocks).filter((block) => block.kind === "surface").reverse()) {
      this.#surfaces.set(id, earlier && Object.assign(earlier, { later: null }));
    }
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

  /** A result may close a call of the turn before. */
  #call({ id, name, input, via }) {
    const isIt = (block) => block.kind === "call" && block.id === id;
    let call = this.last.blocks.find(isIt) ?? this.turns.at(-2)?.blocks.find(isIt);
    if (!call) this.last.blocks.push((call = { kind: "call", key: `call:${id}`, id, name, input }));
    if (via) call.delegate = Object.assign(this.#call({ id: via }), { delegates: true }).name;
    return call;
  }

  #extendSurface({ surfaceId: id, line }) {
    const { blocks, version, id: turn } = this.last;
    const latest = this.#surfaces.get(id);
    if (latest && blocks.includes(latest)) return latest.add(line);
    if (blocks.filter((block) => block.kind === "surface").length >= MAX_SURFACES) {
      if (!blocks.includes(TOO_MANY)) blocks.push(TOO_MANY);
      return;
    }
    const surface = new Surface(id, `surface:${JSON.stringify([this.#session, turn, version, id])}`, latest);
    this.#surfaces.set(id, surface);
    blocks.push(surface);
    surface.add(line);
  }
}
