// The components of A2UI's basic catalog that take input, in the form of components.js.

import { h } from "../shared/view.js";
import { SurfaceError } from "./data.js";
import { dateOf, formatDate } from "./functions.js";

export const INPUTS = {
  TextField: {
    needs: ["label"],
    draw(field, at) {
      const type = field.variant === "obscured" ? "password" : field.variant === "number" ? "number" : "text";
      const [value, set] = at.binding(field.value, { isSecret: type === "password" });
      const props = { dir: "auto", autocomplete: "off", value: at.drawing.asText(value), oninput: ({ target }) => set(target.value) };
      const rule = field.validationRegexp && { call: "regex", args: { value: props.value, pattern: field.validationRegexp } };
      const input = field.variant === "longText" ? h("textarea", { rows: 3, ...props }) : h("input", { type, step: "any", ...props });
      return checked(h("label", { class: "field" }, caption(field, at), input), rule ? [rule, ...(field.checks ?? [])] : field.checks, at);
    },
  },

  CheckBox: {
    needs: ["label", "value"],
    draw({ label, value, checks }, at) {
      const [isOn, set] = at.binding(value);
      return checked(choice({ type: "checkbox", checked: isOn }, set, at.text(label)), checks, at);
    },
  },

  ChoicePicker: {
    needs: ["options", "value"],
    draw(picker, at) {
      const [given, set] = at.binding(picker.value);
      const chosen = new Set(at.list([given ?? []].flat()));
      const [filter, setFilter] = at.state("filter", "");
      const isMultiple = picker.variant === "multipleSelection";
      const options = at.list(picker.options).map(({ label, value }) => {
        const props = { type: isMultiple ? "checkbox" : "radio", name: at.drawing.surface.key + at.key, checked: chosen.has(value) };
        const others = () => (isMultiple ? [...chosen].filter((other) => other !== value) : []);
        const words = at.text(label);
        const view = choice(props, (isOn) => set(isOn ? [...others(), value] : others()), words);
        view.props.hidden = !words.toLowerCase().includes(filter.toLowerCase());
        return view;
      });
      const search = picker.filterable && h("input", { type: "search", "aria-label": "Filter", value: filter, oninput: ({ target }) => setFilter(target.value) });
      const list = h("div", { class: picker.displayStyle === "chips" ? "chips" : "choices" }, options);
      const group = { class: "field", role: "group", "aria-label": at.text(picker.label) };
      return checked(h("div", group, caption(picker, at), search, list), picker.checks, at);
    },
  },

  Slider: {
    needs: ["value", "max"],
    draw(slider, at) {
      const [[value, set], min, max] = [at.binding(slider.value), Number(slider.min ?? 0), Number(slider.max)];
      if ([value, slider.min, slider.max].some((number) => typeof number === "bigint")) throw new SurfaceError("a slider would round a number above 2^53");
      const step = max - min > 1 ? 1 : (max - min) / 100;
      const input = h("input", { type: "range", min, max, step, value: String(Number(value ?? min)), oninput: ({ target }) => set(target.valueAsNumber) });
      input.props["aria-label"] = at.text(slider.label);
      const row = h("div", { class: "slider" }, input, h("span", { "aria-hidden": "true" }, input.props.value));
      return checked(h("div", { class: "field" }, caption(slider, at), row), slider.checks, at);
    },
  },

  DateTimeInput: {
    needs: ["value"],
    draw(field, at) {
      const type = !field.enableTime ? "date" : field.enableDate ? "datetime-local" : "time";
      const [{ shown, sent, zone }, given] = [DATE_TYPES[type], at.text(field.value)];
      const [first, keep] = at.state("first", given); // a half-typed time is empty, and has no zone
      const [value, set] = at.binding(field.value, { sent: sent(given, first) });
      function oninput({ target }) {
        keep(first);
        set(type === "time" ? sent(target.value, first) : target.value);
      }
      const text = at.drawing.asText(value);
      const range = { min: shown(at.text(field.min)), max: shown(at.text(field.max)) };
      const input = h("input", { type, ...range, value: shown(text), oninput });
      const views = [h("label", { class: "field" }, caption(field, at), input), h("div", { class: "caption zone" }, zone(first) && `Time zone: ${zone(first)}`)];
      return checked(views, field.checks, at);
    },
  },
};

function caption({ label }, at) {
  return h("span", { class: "caption", dir: "auto" }, at.text(label));
}

function choice(props, set, words) {
  const input = h("input", { ...props, onchange: ({ target }) => set(target.checked) });
  return h("label", { class: "choice" }, input, h("span", { dir: "auto" }, words));
}

/** A failed check is told once the input has been used, so that an empty form does not scold. */
function checked(view, checks, at) {
  const [isUsed, setUsed] = at.state("used", false);
  const complaint = at.complaint(checks);
  const told = h("div", { class: "complaint", "aria-live": "polite" }, isUsed && complaint);
  return h("fieldset", { class: "input", role: "none", disabled: at.page.isLocked, oninput: isUsed ? null : () => setTimeout(setUsed, 0, true) }, view, told);
}

const TIME = /^(\d\d:\d\d)[:.\d]*(Z|[+-]\d\d:?\d\d)?$/;
const day = (text) => formatDate(dateOf(text), "yyyy-MM-dd");
const ownZone = () => Intl.DateTimeFormat().resolvedOptions().timeZone;

// For each type of date input: what it shows of a value, and the one format in which that is sent.
const DATE_TYPES = {
  date: { shown: day, sent: day, zone() {} },

  // With no day, a time can't be moved to another zone. So it stays in the one that it came with.
  time: {
    shown: (text) => TIME.exec(text)?.[1] ?? formatDate(dateOf(text), "HH:mm"),
    sent: (text, before) => DATE_TYPES.time.shown(text) && DATE_TYPES.time.shown(text) + (TIME.exec(before)?.[2] ?? ""),
    zone: (text) => TIME.exec(text)?.[2]?.replace(/^Z?/, "UTC"),
  },

  "datetime-local": {
    shown: (text) => formatDate(dateOf(text), "yyyy-MM-dd'T'HH:mm"),
    sent: (text) => withOffset(dateOf(text)),
    zone: ownZone,
  },
};

function withOffset(date) {
  const local = formatDate(date, "yyyy-MM-dd'T'HH:mm:ss");
  const minutes = -date.getTimezoneOffset();
  const digits = [Math.abs(minutes) / 60, Math.abs(minutes) % 60].map((number) => String(Math.trunc(number)).padStart(2, "0"));
  return local && `${local}${minutes < 0 ? "-" : "+"}${digits.join(":")}`;
}
