// Files as links, and stored images as pictures. Their names and addresses come from users, tools and models.

import { api, download } from "../shared/api.js";
import { el } from "../shared/dom.js";
import { linkProps } from "../shared/links.js";
import { token } from "../shared/token.js";
import { contentOf } from "./attachments.js";
import { showNotice } from "./notice.js";

const STORED = /^(\/[\w.~-]+)*\/api\/sessions\/[^/?#]+\/files\/[0-9a-f]+(\?|$)/; // perhaps below `root_path`
const ENDING = /^data:(?:image|application)\/(png|jpeg|gif|webp|pdf)[;,]/;

export function fileList(files) {
  const items = files.map((file) => el("li", {}, fileLink(file)));
  return files.length > 0 && el("ul", { class: "files", "aria-label": "Files" }, items);
}

/** As a request's `files` has it. An edit has stored files too, which are links already. */
export async function readFile(file) {
  return file.url ? file : { url: await dataUrl(await contentOf(file)), name: file.name };
}

function dataUrl(blob) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(new Error(`${blob.name} can't be read.`));
    reader.readAsDataURL(blob);
  });
}

function fileLink({ type, url, name }) {
  const label = name ?? (type === "image" ? "Image" : "File");
  if (url.startsWith("data:")) return inlineFile(url, label);
  if (!STORED.test(url)) return webLink(url, label);
  return el("a", { href: url, download: true, dir: "auto", onclick: saveWithToken }, type === "image" && picture(url), label);
}

/** Staff get another user's files inside the conversation. It is saved as what it is, whatever its name says. */
function inlineFile(url, label) {
  const ending = ENDING.exec(url)?.[1] ?? "txt";
  const href = `data:application/octet-stream;base64,${url.slice(url.indexOf(",") + 1)}`;
  const download = label.toLowerCase().endsWith(`.${ending}`) ? label : `${label}.${ending}`;
  return el("a", { href, download, dir: "auto" }, !["pdf", "txt"].includes(ending) && el("img", { alt: "", src: url }), label);
}

/** Only a stored one: any other address would tell a stranger that it was seen. */
function picture(url) {
  const image = el("img", { alt: "", "data-url": url, onerror: () => image.remove() });
  nearing.observe(image);
  return image;
}

/** Through `api`, as a plain `src` would not carry the token. */
const nearing = new IntersectionObserver((entries) => {
  for (const { target: image, isIntersecting } of entries) {
    if (isIntersecting || !image.isConnected) nearing.unobserve(image);
    if (!isIntersecting) continue;
    const reading = api(image.dataset.url).then(async (response) => dataUrl(await response.blob()));
    reading.then((url) => (image.src = url)).catch(() => image.remove());
  }
});

export function webLink(url, label) {
  const props = linkProps(url);
  return el(props ? "a" : "span", { ...props, dir: "auto" }, label);
}

function saveWithToken(event) {
  if (!token()) return;
  event.preventDefault();
  download(event.currentTarget.href).catch(showNotice);
}
