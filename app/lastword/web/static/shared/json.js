// JSON in which an integer above 2^53, such as an id, is a BigInt and so stays exact.
// It needs no `JSON.rawJSON`, which older browsers lack: such a number passes as a marked string.

const MARK = `${crypto.getRandomValues(new Uint32Array(4)).join("-")}:`; // no data can guess it
const MARKED = new RegExp(`"${MARK}(-?\\d+)"`, "g");
const TOKENS = /\\.|"|(?<![\w.+-])-?[1-9]\d{15,}(?![\d.eE]|\s*:)/g;

export function parse(text) {
  if (!/\d{16}/.test(text)) return JSON.parse(text);
  let isInString = false;
  const marked = text.replace(TOKENS, (token) => {
    if (token === '"') isInString = !isInString;
    return isInString || !/^-?\d/.test(token) || Number.isSafeInteger(Number(token)) ? token : `"${MARK}${token}"`;
  });
  return JSON.parse(marked, (_, value) => (typeof value === "string" && value.startsWith(MARK) ? BigInt(value.slice(MARK.length)) : value));
}

export function stringify(data, indent) {
  return JSON.stringify(data, (_, value) => (typeof value === "bigint" ? MARK + value : value), indent)?.replace(MARKED, "$1");
}
