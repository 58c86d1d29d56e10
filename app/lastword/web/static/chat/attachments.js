// Which files may be attached, by the server's rules: a PDF, an image or text. The server takes
// text only in Unicode, so what Excel saves on Windows is transcoded here.

const SIGNATURE = /^(%PDF-|\x89PNG|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP)/s;
const BINARY_TYPE = /^(application\/pdf|image\/(png|jpeg|gif|webp))$/;
const HEAD = 4096; // bytes, which rule out a video before all of it is read
const contents = new WeakMap();

export class RefusedFile extends Error {
  code = "refused_file";
}

/** A promise of the blob to send for it, which fails if the file is refused. */
export function contentOf(file) {
  if (!contents.has(file)) contents.set(file, judge(file, file.name ? `“${file.name}”` : "The file"));
  return contents.get(file);
}

async function judge(file, name) {
  const bytesOf = async (blob) => new Uint8Array(await blob.arrayBuffer().catch(() => refuse("can't be read.")));
  function refuse(words) {
    throw new RefusedFile(`${name} ${words}`);
  }
  const head = await bytesOf(file.slice(0, HEAD));
  if (!head.length) refuse("is empty.");
  if (SIGNATURE.test(String.fromCharCode(...head)) || BINARY_TYPE.test(file.type)) return file;
  const encoding = encodingOf(head);
  if (encoding !== "utf-8" || !head.includes(0)) {
    const bytes = await bytesOf(file);
    const text = fromUnicode(bytes, encoding) ?? fromWindows(bytes);
    if (text && !text.includes("\0")) return new Blob([text], { type: file.type });
  }
  refuse("is not a PDF, a PNG, JPEG, GIF or WebP image, or text in Unicode or Windows-1252.");
}

/** By its byte order mark, or else by where its first bytes are zero. */
function encodingOf([a, b, c, d]) {
  const isLittle = (a === 0xff && b === 0xfe) || (a !== 0 && b === 0);
  if (isLittle) return c === 0 && d === 0 ? "utf-32le" : "utf-16le";
  if (a === 0 && b === 0) return "utf-32be";
  return a === 0 || (a === 0xfe && b === 0xff) ? "utf-16be" : "utf-8";
}

function fromUnicode(bytes, encoding) {
  try {
    if (!encoding.startsWith("utf-32")) return new TextDecoder(encoding, { fatal: true }).decode(bytes);
    const view = new DataView(bytes.buffer);
    const character = (_, at) => String.fromCodePoint(view.getUint32(4 * at, encoding === "utf-32le"));
    return Array.from({ length: Math.ceil(bytes.length / 4) }, character).join("").replace(/^\ufeff/, "");
  } catch {
    return null;
  }
}

/** Any bytes can be read so. Null if they look binary, or like text that would come out wrong. */
function fromWindows(bytes) {
  const [text, lossy] = ["windows-1252", "utf-8"].map((encoding) => new TextDecoder(encoding).decode(bytes));
  const count = (text, pattern) => text.length - text.replace(pattern, "").length;
  const isBinary = /[\0-\x08\x0e-\x19\x1c-\x1f\x7f-\x9f]/.test(text);
  const isDamagedUtf8 = count(lossy, /[^\0-\x7f\ufffd]/g) > count(lossy, /\ufffd/g);
  // Western words have an accent here and there. Those of other scripts have nothing else.
  const isOtherScript = 2 * count(text, /[^\0-\x7f]{4,}/g) > Math.max(16, count(text, /[^\0-\x7f]/g));
  return isBinary || isDamagedUtf8 || isOtherScript ? null : text;
}
