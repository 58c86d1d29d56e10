// What the user has done to one surface. It outlasts the `Surface`, which is made anew whenever
// the history is read. Values outlast a reload too, unless they are secret.

import { parse, stringify } from "../shared/json.js";
import { recall, remember } from "../shared/memory.js";

const all = new Map();

export function entriesOf(key) {
  if (!all.has(key)) all.set(key, new Entries(key));
  return all.get(key);
}

class Entries {
  /** What is no part of the data, such as the tab that is open. */
  states = new Map();
  #key;
  #values;
  #secrets = new Map();

  constructor(key) {
    this.#key = key;
    this.#values = new Map(parse(recall(key) || "[]"));
  }

  /** Each `[keys, value]`. */
  *[Symbol.iterator]() {
    for (const [keys, value] of [...this.#values, ...this.#secrets]) yield [JSON.parse(keys), value];
  }

  set(keys, value, isSecret) {
    (isSecret ? this.#secrets : this.#values).set(JSON.stringify(keys), value);
    if (!isSecret) remember(this.#key, stringify([...this.#values]));
  }

  /** Gives the keys of each. */
  dropSecrets() {
    const keys = [...this.#secrets.keys()].map((keys) => JSON.parse(keys));
    this.#secrets.clear();
    return keys;
  }

  dropValues() {
    this.#values.clear();
    remember(this.#key, "");
  }
}
