// The functions of A2UI's basic catalog. Each gets its arguments' values, and the `Drawing`.

import { parse } from "../shared/json.js";
import { MAX_DEPTH, quoted, SurfaceError } from "./data.js";

export const FUNCTIONS = {
  required: ({ value }) => (value ?? "") !== "" && value.length !== 0,
  regex: ({ value, pattern }, drawing) => matches(drawing.asText(value), drawing.asText(pattern), drawing),
  length: ({ value, ...range }) => isWithin(value?.length ?? 0, range),
  numeric: ({ value, ...range }) => (value ?? "") !== "" && isWithin(numberOf(value), range),
  email: ({ value }, drawing) => /^[^\s@]+@[^\s@.]+(\.[^\s@.]+)+$/.test(drawing.asText(value)),
  and: ({ values }) => values.every(Boolean),
  or: ({ values }) => values.some(Boolean),
  not: ({ value }) => !value,
  formatString: ({ value }, drawing, resolve) => partsOf(drawing.asText(value)).map((part) => drawing.asText(resolve(part))).join(""),
  formatNumber: (args) => formatNumber(args, {}),
  formatCurrency: (args) => formatNumber(args, { style: "currency", currency: args.currency }),
  formatDate: ({ value, format }, drawing) => formatDate(dateOf(value), drawing.asText(format)),
  pluralize: (args) => args[new Intl.PluralRules().select(Number(args.value))] ?? args.other,
};

/** A day with no time is that day here, and not at Greenwich. */
export function dateOf(value) {
  return new Date(/^\d{4}-\d\d-\d\d$/.test(value) ? `${value}T00:00` : typeof value === "bigint" ? NaN : (value ?? NaN));
}

export function formatDate(date, pattern) {
  if (Number.isNaN(date.getTime())) return "";
  const [hour, year] = [date.getHours(), date.getFullYear()];
  const numbers = { y: year, Y: year, M: date.getMonth() + 1, d: date.getDate(), H: hour, h: hour % 12 || 12, m: date.getMinutes(), s: date.getSeconds() };
  return pattern.replace(/'([^']*)'|([yYMdEHhmsa])\2*/g, (token, literal, letter) => {
    if (!letter) return literal || "'";
    if (letter === "a") return hour < 12 ? "AM" : "PM";
    const name = letter === "E" ? "weekday" : letter === "M" && token.length > 2 && "month";
    if (name) return date.toLocaleString(undefined, { [name]: token.length > 3 ? "long" : "short" });
    return String(token.length === 2 ? numbers[letter] % 100 : numbers[letter]).padStart(token.length, "0");
  });
}

function formatNumber({ value, decimals, grouping = true }, options) {
  if ((value ?? "") === "" || Number.isNaN(Number(value))) return "";
  const digits = { minimumFractionDigits: decimals, maximumFractionDigits: decimals };
  return numberOf(value).toLocaleString(undefined, { ...options, ...digits, useGrouping: grouping });
}

/** A long integer stays exact, also one that was typed into a field. */
function numberOf(value) {
  return /^-?\d{16,}$/.test(value) ? BigInt(value) : Number(value);
}

function isWithin(number, { min = -Infinity, max = Infinity }) {
  return number >= min && number <= max;
}

/** A match can't be interrupted. So one that could take long is not tried, and counts as passed. */
function matches(text, pattern, drawing) {
  const expression = new RegExp(pattern);
  const bare = pattern.replace(/\\.|\[(?:\\.|[^\\\]])*\]|(?<!\))\{\d+\}|(?<=\()\?/gs, "");
  const count = (signs) => bare.match(signs)?.length ?? 0;
  const ways = (text.length + 1) ** (count(/[*+{]/g) + 1) * 2 ** count(/[?|]/g);
  const repeatsGroup = /\)[*+{]/.test(bare);
  return repeatsGroup || !drawing.affords(ways * pattern.length) || expression.test(text);
}

/** A template's texts, and each `${…}` as the binding or call that it stands for. */
function partsOf(template) {
  let at = 0;
  function take(pattern) {
    pattern.lastIndex = at;
    const found = pattern.exec(template);
    if (found) at = pattern.lastIndex;
    return found;
  }
  function need(pattern) {
    const found = take(pattern);
    if (!found) throw new SurfaceError(`formatString can't read ${quoted(template.slice(at))}`);
    return found;
  }
  function expression(depth) {
    if (depth > MAX_DEPTH) throw new SurfaceError(`expressions may nest ${MAX_DEPTH} deep`);
    if (take(/\s*\$\{/y)) return [expression(depth + 1), need(/\s*\}/y)][0];
    const string = take(/\s*(['"])((?:\\.|(?!\1)[^\\])*)\1/sy);
    if (string) return string[2].replace(/\\(.)/gs, "$1");
    const [, word, isCall] = need(/\s*([^\s(){},:'"]+)(\s*\()?/y);
    if (!isCall) return /^(true|false|null|-?(0|[1-9]\d*)(\.\d+)?)$/.test(word) ? parse(word) : { path: word };
    const args = [];
    while (!take(/\s*\)/y)) args.push([need(/[\s,]*(\w+)\s*:/y)[1], expression(depth + 1)]);
    return { call: word, args: Object.fromEntries(args) };
  }
  const parts = [];
  while (at < template.length) {
    const text = take(/(?:\\\$\{|(?!\$\{).)+/sy);
    parts.push(text ? text[0].replaceAll("\\${", "${") : expression(0));
  }
  return parts;
}
