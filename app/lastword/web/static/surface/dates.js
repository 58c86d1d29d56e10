// For each type of date input: what it shows of a value, and the one format in which that is sent.

import { dateOf, formatDate } from "./functions.js";

const TIME = /^(\d\d:\d\d)[:.\d]*(Z|[+-]\d\d:?\d\d)?$/;
const day = (text) => formatDate(dateOf(text), "yyyy-MM-dd");
const ownZone = () => Intl.DateTimeFormat().resolvedOptions().timeZone;

export const DATE_TYPES = {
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
