// Why a request failed, above the message box.

import { explain } from "../shared/api.js";
import { button, el, fill } from "../shared/dom.js";

const notice = document.getElementById("notice");
const OWN_WORDS = {
  no_agent: { title: "No agent is set up" },
  unknown_session: { title: "This chat is gone", detail: "It was deleted, or it is someone else's." },
  turn_running: {
    title: "This chat was busy",
    detail: "A reply was under way in another window. Let it finish or stop it, then try again.",
  },
};

export function showNotice(error, retry) {
  const { title, detail } = { ...explain(error), ...OWN_WORDS[error.code] };
  const words = error.code === "no_agent" ? detail.replace(/^[^:]*:/, "To add one,") : detail;
  fill(notice, el("div", {}, el("strong", {}, title), words), retry && button("Try again", retry));
}

export function clearNotice() {
  fill(notice);
}
