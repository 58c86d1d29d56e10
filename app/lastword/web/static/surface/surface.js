// An A2UI v0.9 surface, as one turn leaves it. If a later turn changes it, that turn has a copy.

import { parse } from "../shared/json.js";
import { isObject, keysOf, quoted, read, SurfaceError, write } from "./data.js";
import { Drawing } from "./drawing.js";
import { entriesOf } from "./entries.js";

const VERSIONS = ["v0.9", "v0.9.1"];
const MAX_CHARACTERS = 1_000_000; // of its lines in one turn
const OPERATIONS = ["createSurface", "updateComponents", "updateDataModel", "deleteSurface"];

export class Surface {
  kind = "surface";
  components = null; // by id, while it exists
  data = {};
  /** Its lines, if the first was no JSON: they are for some other renderer. */
  text = null;
  /** It rises with each line. */
  size = 0;
  later = null;
  /** The ids of the messages that its buttons have sent. */
  sends = [];
  #problem = null;
  #entries;

  /** `key` names it among all that this tab may show. */
  constructor(id, key, earlier) {
    Object.assign(this, { id, key, earlier });
    this.#entries = entriesOf(key);
    this.states = this.#entries.states;
    if (!earlier) return;
    earlier.#dropSecrets();
    earlier.later = this;
    this.components = earlier.components && new Map(earlier.components);
    this.#noting(() => (this.data = structuredClone(earlier.data)));
  }

  add(line) {
    if (this.size === 0 && !/^\s*[{[]/.test(line)) this.text = "";
    this.size += line.length + 1;
    if (this.size > MAX_CHARACTERS) this.#problem = `a surface's lines may have ${MAX_CHARACTERS} characters in a turn`;
    else if (this.text !== null) this.text += `${line}\n`;
    else if (line.trim()) this.#noting(() => this.#apply(parse(line)));
  }

  /** What the user put into an input. */
  enter(keys, value, isSecret) {
    this.#noting(() => (this.data = write(this.data, keys, value)));
    this.#entries.set(keys, value, isSecret);
  }

  /** Gives the `{action, context}` that the button with this number sends. Secrets leave the surface with it. */
  press(number) {
    this.#put(this.draw().inputs.filter((input) => input.sent).map(({ keys, sent }) => [keys, sent]));
    const { action, context } = this.draw().buttons[number];
    const sending = structuredClone({ action, context });
    this.#dropSecrets();
    return sending;
  }

  /** The message with this id has sent it, from whichever tab. So it shows those values, and is locked. */
  showSent(id, { number, action, context }) {
    this.sends.push(id);
    const { buttons = [], inputs } = this.draw();
    const button = [buttons[number], ...buttons].find((button) => button?.action === action);
    if (button) this.#noting(() => this.#put(sentValues(button, inputs, context)));
    if (!this.isSent) this.#put(this.#entries);
  }

  get isSent() {
    return this.sends.length > 0 && this.states.get("reopened") !== this.sends.at(-1);
  }

  reopen() {
    this.states.set("reopened", this.sends.at(-1));
    this.#entries.dropValues();
  }

  /** `{view, inputs, buttons}`, or `{problem}`. `page` is as a `Drawing` has it. */
  draw(page = {}) {
    if (this.#problem) return { problem: this.#problem };
    try {
      const drawing = new Drawing(this, page);
      const view = this.text === null && this.components && drawing.draw("root");
      return { view, inputs: drawing.inputs, buttons: drawing.buttons };
    } catch (error) {
      return { problem: wordsOf(error) };
    }
  }

  #apply(message) {
    const names = isObject(message) ? OPERATIONS.filter((name) => isObject(message[name])) : [];
    if (names.length !== 1) throw new SurfaceError(`each line must have exactly one of ${OPERATIONS.join(", ")}`);
    if (!VERSIONS.includes(message.version ?? VERSIONS[0])) throw new SurfaceError(`the version must be ${VERSIONS[0]}`);
    const [name] = names;
    const { surfaceId = this.id, components, path = "/", value } = message[name];
    if (surfaceId !== this.id) throw new SurfaceError(`a line of this surface has the surfaceId ${quoted(surfaceId)}`);
    if (name === "createSurface" || name === "deleteSurface") {
      [this.components, this.data, this.#problem] = [name === "createSurface" ? new Map() : null, {}, null];
    } else if (!this.components) {
      throw new SurfaceError(`createSurface must come before ${name}`);
    } else if (name === "updateDataModel") {
      this.data = write(this.data, keysOf(path), value);
    } else if (Array.isArray(components) && components.every((component) => typeof component?.id === "string")) {
      for (const component of components) this.components.set(component.id, component);
    } else {
      throw new SurfaceError("components must be a list, and each needs an id");
    }
    this.#put(this.#entries);
  }

  #dropSecrets() {
    this.#put(this.#entries.dropSecrets().map((keys) => [keys, ""]));
  }

  #put(values) {
    for (const [keys, value] of values) {
      try {
        this.data = write(this.data, keys, value);
      } catch {
        // Its list is still to come.
      }
    }
  }

  #noting(change) {
    try {
      change();
    } catch (error) {
      this.#problem ??= wordsOf(error);
    }
  }
}

/** Any exception is the surface's fault, such as a property of the wrong type. */
function wordsOf(error) {
  return (error instanceof SurfaceError ? error.message : `it is malformed (${error.message})`).slice(0, 300);
}

/** Each input's `[keys, value]`, read back out of what a button sent. `button` and `inputs` are as a `Drawing` lists them. */
function* sentValues(button, inputs, context) {
  for (const [keys, sent] of boundParts(button.given, context, button.scope)) {
    for (const input of inputs) {
      if (input.isSecret || !keys.every((key, at) => key === input.keys[at])) continue;
      const value = read(sent, input.keys.slice(keys.length));
      if (value !== undefined) yield [input.keys, value];
    }
  }
}

function* boundParts(given, sent, scope) {
  for (const [name, inner] of Object.entries(given)) {
    if (isObject(inner) && "path" in inner) yield [keysOf(inner.path, scope), read(sent, [name])];
    else if (typeof inner === "object" && inner && !("call" in inner)) yield* boundParts(inner, read(sent, [name]), scope);
  }
}
