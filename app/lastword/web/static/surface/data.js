// A surface's data model: JSON, read and written by JSON Pointer.

import { stringify } from "../shared/json.js";

/** What is wrong with a surface, in words for the agent that sent it. */
export class SurfaceError extends Error {}

export const MAX_DEPTH = 32; // of components, of expressions, and of a path

export function isObject(value) {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

export function quoted(value) {
  return String(stringify(value)).slice(0, 80);
}

/** A path's keys. One with no leading slash goes on from `scope`, which is a list's item. */
export function keysOf(path, scope = []) {
  if (typeof path !== "string") throw new SurfaceError(`a path must be a string, not ${quoted(path)}`);
  const keys = path.split("/", MAX_DEPTH + 2).filter((key) => key !== "" && key !== ".");
  if (keys.length > MAX_DEPTH) throw new SurfaceError(`a path may have ${MAX_DEPTH} keys`);
  return [...(path.startsWith("/") ? [] : scope), ...keys.map((key) => key.replaceAll("~1", "/").replaceAll("~0", "~"))];
}

export function read(data, keys) {
  return keys.reduce((holder, key) => (typeof holder === "object" && holder && Object.hasOwn(holder, key) ? holder[key] : undefined), data);
}

/** Gives the data, which is changed in place where it can be. `undefined` removes a key. */
export function write(data, [key, ...rest], value) {
  if (key === undefined) return value;
  const isIndex = /^\d+$/.test(key);
  const holder = typeof data === "object" && data ? data : isIndex ? [] : {};
  if (key === "__proto__" || (Array.isArray(holder) && !(isIndex && Number(key) <= holder.length))) {
    throw new SurfaceError(`the data can't have the key ${quoted(key)} there`);
  }
  holder[key] = write(read(holder, [key]), rest, value);
  if (holder[key] === undefined && !Array.isArray(holder)) delete holder[key];
  return holder;
}
