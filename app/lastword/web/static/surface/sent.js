// Reads the values of a form's inputs back out of what its button sent.

import { isObject, keysOf, read } from "./data.js";

/** Each `[keys, value]`. `button` and `inputs` are as a `Drawing` lists them. */
export function* sentValues(button, inputs, context) {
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
