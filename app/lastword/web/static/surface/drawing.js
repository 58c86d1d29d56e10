// One pass over a surface, from its root to a view. A few components can stand for very many, by
// templates and shared children, so the pass counts what it makes, and gives up at a limit.

import { stringify } from "../shared/json.js";
import { COMPONENTS } from "./components.js";
import { isObject, keysOf, MAX_DEPTH, quoted, read, SurfaceError } from "./data.js";
import { FUNCTIONS } from "./functions.js";
import { INPUTS } from "./inputs.js";

const MAX_PARTS = 5000; // components, options and tabs
const MAX_CHARACTERS = 200_000; // of texts, paths and ids
const MAX_MATCHING_STEPS = 1e8;
const CATALOG = { ...COMPONENTS, ...INPUTS };

export class Drawing {
  /** `{keys, isSecret, sent}` of each bound input. `sent` is its value in the format for sending, if that may differ. */
  inputs = [];
  /** `{action, context, given, scope}` of each button that sends. `given` is its context before that was resolved. */
  buttons = [];
  isInLabel = false;
  #parts = 0;
  #characters = 0;
  #steps = 0;

  /** `page` has `press(number)`, `redraw()`, `isBusy`, `isLocked`, and `isPartial` while lines may yet come. */
  constructor(surface, page) {
    Object.assign(this, { surface, page });
  }

  draw(id, scope = [], depth = 1) {
    this.spend(1, String(id).length);
    if (depth > MAX_DEPTH) throw new SurfaceError(`components may nest ${MAX_DEPTH} deep, and none may hold itself`);
    const component = this.surface.components.get(id);
    if (!component && this.page.isPartial) return null;
    if (!component) throw new SurfaceError(`no component has the id ${quoted(id)}`);
    this.#weigh(component);
    const kind = Object.hasOwn(CATALOG, component.component) && CATALOG[component.component];
    if (!kind) throw new SurfaceError(`${quoted(component.component)} is no component of the basic catalog`);
    const missing = kind.needs.find((name) => component[name] === undefined);
    if (missing) throw new SurfaceError(`component ${quoted(id)} needs "${missing}"`);
    const place = new Place(this, id, scope, depth);
    const view = kind.draw(component, place);
    if (component.weight > 0) view.props.style = { ...view.props.style, flex: `${Number(component.weight)} 1 0` };
    if (component.accessibility?.label) view.props["aria-label"] = place.text(component.accessibility.label);
    return view;
  }

  /** A literal, a binding or a call, as its value. */
  resolve(given, scope, depth = 1) {
    this.spend(0, 1);
    if (depth > MAX_DEPTH) throw new SurfaceError(`expressions may nest ${MAX_DEPTH} deep`);
    const inner = (value) => this.resolve(value, scope, depth + 1);
    const each = (object) => Object.fromEntries(Object.entries(object).map(([key, value]) => [key, inner(value)]));
    if (!isObject(given)) return Array.isArray(given) ? given.map(inner) : given;
    if ("path" in given) return this.#weigh(read(this.surface.data, keysOf(this.asText(given.path), scope)));
    if (!("call" in given)) return each(given);
    if (!Object.hasOwn(FUNCTIONS, given.call)) throw new SurfaceError(`${quoted(given.call)} is no function of the basic catalog`);
    this.spend(0, 10);
    return FUNCTIONS[given.call](each(given.args ?? {}), this, inner);
  }

  asText(value) {
    const text = typeof value === "object" && value ? stringify(value) : String(value ?? "");
    this.spend(0, text.length);
    return text;
  }

  spend(parts, characters) {
    if ((this.#parts += parts) > MAX_PARTS) throw new SurfaceError(`a surface may show ${MAX_PARTS} components`);
    if ((this.#characters += characters) > MAX_CHARACTERS) throw new SurfaceError(`a surface may show ${MAX_CHARACTERS} characters`);
  }

  affords(steps) {
    return this.#steps + steps <= MAX_MATCHING_STEPS && (this.#steps += steps) >= 0;
  }

  /** Whatever is done with a value may take as long as it is large, though none of it is shown. */
  #weigh(value) {
    this.spend(0, (stringify(value)?.length ?? 0) / 100);
    return value;
  }
}

/** What one component, as drawn for one item of a list, may use. */
class Place {
  constructor(drawing, id, scope, depth) {
    Object.assign(this, { drawing, scope, depth, page: drawing.page, key: drawing.asText([id, ...scope]) });
  }

  value(given) {
    return this.drawing.resolve(given, this.scope);
  }

  text(given) {
    return this.drawing.asText(this.value(given));
  }

  /** A list that the component has itself, such as its options. */
  list(given) {
    if (!Array.isArray(given)) throw new SurfaceError(`component ${this.key} needs a list in place of ${quoted(given)}`);
    this.drawing.spend(given.length, 0);
    return given;
  }

  child(id, scope = this.scope) {
    return this.drawing.draw(id, scope, this.depth + 1);
  }

  /** A child that is a button's label. */
  label(id) {
    const { isInLabel } = this.drawing;
    this.drawing.isInLabel = true;
    const view = this.child(id);
    this.drawing.isInLabel = isInLabel;
    return view;
  }

  children(given) {
    if (Array.isArray(given)) return given.map((id) => this.child(id));
    const [keys, items] = [keysOf(given?.path, this.scope), this.value({ path: given.path })];
    return Array.isArray(items) ? items.map((_, index) => this.child(given.componentId, [...keys, String(index)])) : [];
  }

  /** `[value, set]` of what is no part of the data, such as the tab that is open. */
  state(name, initial) {
    const [{ states }, key] = [this.drawing.surface, name + this.key];
    return [states.get(key) ?? initial, (value) => states.set(key, value) && this.page.redraw()];
  }

  /** `[value, set]` of an input. It writes to the data if it is bound. */
  binding(given, { isSecret = false, sent } = {}) {
    if (!isObject(given) || !("path" in given)) return this.state("value", this.value(given));
    const keys = keysOf(given.path, this.scope);
    this.drawing.inputs.push({ keys, isSecret, sent });
    const set = (value) => {
      this.drawing.surface.enter(keys, value, isSecret);
      this.page.redraw();
    };
    return [this.value(given), set];
  }

  /** The message of the first check that fails. */
  complaint(checks = []) {
    const failed = this.list(checks).filter((check) => !this.value(check.condition ?? check));
    return failed.length ? this.text(failed[0].message) || "This is not valid." : null;
  }
}
