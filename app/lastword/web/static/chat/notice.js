// Why a request failed, above the message box.

import { explain } from "../shared/api.js";
import { button, byId, el, fill } from "../shared/dom.js";
import { describe } from "../shared/outcomes.js";

const notice = byId("notice");
const MOVED_ON = {
  title: "This chat has changed meanwhile",
  detail: "Another window, or a decision by staff, came first. So nothing was sent. Here it is as it stands now.",
};
// The API's own words name its fields and settings.
const OWN_WORDS = {
  no_agent: { title: "No agent is set up" },
  unknown_agent: { title: "This agent is not available", detail: "Start a new chat with another." },
  unknown_session: { title: "This chat is gone", detail: "It was deleted, or it is someone else's." },
  stale_session: MOVED_ON,
  stale_request: MOVED_ON,
  turn_running: {
    title: "This chat was busy",
    detail: "A reply was under way in another window. Let it finish or stop it, then try again.",
  },
  approval_reserved: { title: "Only staff can decide this call", detail: "Ask for it again, and it will go to them." },
  unknown_approval: { title: "This call no longer waits", detail: "Someone else has decided it, or the user has withdrawn it." },
  refused_file: { title: "That can't be attached" },
  too_many_turns: { detail: "Wait a moment, then try again." },
  message_too_long: { detail: "Shorten the message, or attach fewer files." },
  request_too_large: { title: "That is too large", detail: "Attach fewer files, or smaller ones." },
};

export function showNotice(error, retry) {
  const { title, detail } = { ...explain(error), ...OWN_WORDS[error.code] };
  show(title, error.code === "no_agent" ? detail.replace(/^[^:]*:/, "To add one,") : detail, retry && button("Try again", retry));
  notice.dataset.code = error.status === 401 ? "signedout" : error.code;
}

/** Not a dialog, which would take the keys from someone who is typing. */
export function showSignedOut(signIn) {
  if (notice.dataset.code === "signedout") return;
  show("Your sign-in has expired", "This page gets no news until you sign in again.", button("Sign in", signIn));
  notice.dataset.code = "signedout";
}

/** `ending` is the event that ended the edit or the regeneration, if it was heard. */
export function showWentBack(ending) {
  const why = ending?.type === "error" ? describe(ending.outcome).meaning : "The new one did not come to an end.";
  show("The earlier answer is back", why);
}

export function clearNotice() {
  fill(notice);
}

/** The server has answered again. */
export function clearUnreachable() {
  if (["unreachable", "signedout"].includes(notice.dataset.code)) clearNotice();
}

function show(title, words, action) {
  delete notice.dataset.code;
  fill(notice, el("div", {}, el("strong", {}, title), words), action);
}
