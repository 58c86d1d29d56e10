// The components of A2UI's basic catalog that show or arrange things. `needs` names the required
// properties, and `draw` gives a view. A surface's words only ever become text, or the value of a
// `data-` attribute that the style sheet may know.

import { inlineMarkdown, markdown } from "../markdown/markdown.js";
import { linkProps } from "../shared/links.js";
import { h } from "../shared/view.js";
import { quoted, SurfaceError } from "./data.js";

const PICTURE = /^data:image\/(png|jpeg|gif|webp);base64,/;

export const COMPONENTS = {
  Text: {
    needs: ["text"],
    draw({ text, variant }, at) {
      const level = /^h([1-5])$/.exec(variant)?.[1];
      const heading = level && { role: "heading", "aria-level": Number(level) + 1 };
      const words = at.text(text);
      const isLabel = at.drawing.isInLabel || !/[\p{L}\p{N}]/u.test(words); // in which "+" is no list
      return h("div", { class: "markdown", "data-variant": at.text(variant), ...heading }, (isLabel ? inlineMarkdown : markdown)(words));
    },
  },

  Image: {
    needs: ["url"],
    draw(image, at) {
      const url = at.value(image.url);
      if (typeof url !== "string" || !PICTURE.test(url)) return mediaLink("Image", image, at);
      at.drawing.spend(0, url.length / 16);
      return h("img", { src: url, alt: at.text(image.description), "data-variant": at.text(image.variant), "data-fit": at.text(image.fit) });
    },
  },

  Video: { needs: ["url"], draw: (video, at) => mediaLink("Video", video, at) },
  AudioPlayer: { needs: ["url"], draw: (audio, at) => mediaLink("Audio", audio, at) },

  Icon: {
    needs: ["name"],
    draw({ name }, at) {
      const icon = at.value(name);
      if (icon?.svgPath) return h("svg", { class: "icon", viewBox: "0 0 24 24" }, h("path", { d: at.text(icon.svgPath) }));
      const word = at.drawing.asText(icon);
      return h("span", { class: "icon", role: "img", "aria-label": word }, glyphOf(word));
    },
  },

  Row: { needs: ["children"], draw: (row, at) => stack("row", row, at) },
  Column: { needs: ["children"], draw: (column, at) => stack("column", column, at) },
  List: { needs: ["children"], draw: (list, at) => stack(list.direction === "horizontal" ? "row list" : "column", list, at) },
  Card: { needs: ["child"], draw: ({ child }, at) => h("div", { class: "panel" }, at.child(child)) },
  Divider: { needs: [], draw: ({ axis }) => h("hr", { "aria-orientation": axis === "vertical" && axis }) },

  Tabs: {
    needs: ["tabs"],
    draw({ tabs }, at) {
      const [open, setOpen] = at.state("tab", 0);
      const titles = at.list(tabs).map(({ title }, index) =>
        h("button", { type: "button", role: "tab", "aria-selected": String(index === open), onclick: () => setOpen(index) }, at.text(title)),
      );
      const panels = tabs.map(({ child }, index) => h("div", { role: "tabpanel", hidden: index !== open }, at.child(child)));
      return h("div", { class: "column" }, h("div", { role: "tablist" }, titles), panels);
    },
  },

  Modal: {
    needs: ["trigger", "content"],
    draw({ trigger, content }, at) {
      const child = at.label(trigger);
      const opener = child?.tag === "button" ? child : h("button", { type: "button" }, child);
      // In place of the button's own action, which would start a turn behind the dialog.
      Object.assign(opener.props, { disabled: false, onclick: ({ currentTarget }) => currentTarget.nextSibling.showModal() });
      const close = h("button", { type: "button", onclick: closeDialog }, "Close");
      return h("div", {}, opener, h("dialog", {}, h("div", { class: "column" }, at.child(content), h("div", { class: "buttons" }, close))));
    },
  },

  Button: {
    needs: ["child", "action"],
    draw({ child, action, variant, checks }, at) {
      const look = { class: variant === "primary" ? variant : variant === "borderless" && "quiet" };
      const complaint = at.complaint(checks);
      if (action?.functionCall?.call === "openUrl") {
        return h("a", { ...(!complaint && linkProps(at.text(action.functionCall.args?.url))) }, at.label(child));
      }
      if (typeof action?.event?.name !== "string") throw new SurfaceError(`an action needs an event with a name, or openUrl: ${quoted(action)}`);
      const given = action.event.context ?? {};
      const context = Object.fromEntries(Object.entries(given).map(([key, value]) => [key, at.value(value)]));
      const number = at.drawing.buttons.push({ action: action.event.name, context, given, scope: at.scope }) - 1;
      function onclick(event) {
        if (event.detail > 1) return; // the first half of the double click has acted
        closeDialog(event);
        at.page.press(number);
      }
      const disabled = at.page.isBusy || at.page.isLocked || Boolean(complaint);
      return h("button", { type: "button", ...look, disabled, title: complaint, onclick }, at.label(child));
    },
  },
};

function stack(name, { children, justify, align }, at) {
  return h("div", { class: name, "data-justify": at.text(justify), "data-align": at.text(align) }, at.children(children));
}

/** Nothing loads by itself, as its address could carry the conversation to a stranger. */
function mediaLink(kind, { url, description }, at) {
  const [props, words] = [linkProps(at.text(url)), at.text(description)];
  return h(props ? "a" : "span", { ...props, class: "media", dir: "auto" }, words ? `${kind}: ${words}` : kind);
}

function closeDialog({ currentTarget }) {
  currentTarget.closest("dialog")?.close();
}

// The basic catalog's icons, as characters of the system's own fonts.
const GLYPHS = new Map(
  `accountCircle👤 add+ arrowBack← arrowForward→ attachFile📎 calendarToday📅 call📞 camera📷 check✓ close✕
  delete🗑 download⤓ edit✎ event📅 error⊗ fastForward⏩ favorite♥ favoriteOff♡ folder📁 help? home⌂ infoⓘ
  locationOn📍 lock🔒 lockOpen🔓 mail✉ menu☰ moreVert⋮ moreHoriz⋯ notificationsOff🔕 notifications🔔 pause⏸
  payment💳 person👤 phone☎ photo🖼 play▶ print⎙ refresh↻ rewind⏪ search🔍 send➤ settings⚙ share↗
  shoppingCart🛒 skipNext⏭ skipPrevious⏮ star★ starHalf⯪ starOff☆ stop■ upload⤒ visibility👁
  visibilityOff⊘ volumeDown🔉 volumeMute🔈 volumeOff🔇 volumeUp🔊 warning⚠`
    .split(/\s+/)
    .map((entry) => /([A-Za-z]+)(.+)/.exec(entry).slice(1)),
);

function glyphOf(name) {
  return GLYPHS.get(name) ?? "•";
}
