// Wires the page: events ─▶ conversation ─▶ transcript ─▶ one paint a frame.

import { byId, fill, painter, whenChanged } from "../shared/dom.js";
import { header } from "../shared/header.js";
import { AgentChoice } from "./agent_choice.js";
import { Approvals } from "./approvals.js";
import { rejectionOf } from "./client_messages.js";
import { Composer } from "./composer.js";
import { Conversation } from "./conversation.js";
import { draftOf } from "./drafts.js";
import { readFile } from "./files.js";
import { newId } from "./ids.js";
import { clearNotice, clearUnreachable, showNotice, showSignedOut, showWentBack } from "./notice.js";
import { SessionList, sessionUrl } from "./session_list.js";
import { turnsView } from "./turns_view.js";
import { verdictOf } from "./verdict.js";

const POLL_MS = 3000;
const CHECKS = 3; // of a request with no reply, which the server may still be reading
const drawerButton = byId("show-sessions");
const scrolling = endFollower(byId("scroller"), byId("turns"));

let conversation;
let draft;
let lastState;
let checksDue = 0;

const repaint = painter(paint);
const agents = new AgentChoice(() => composer.focus());
const composer = new Composer({
  send,
  stop: () => conversation.stop().catch(showNotice),
  cancelUpload: () => conversation.cancelUpload(),
  refused: showNotice,
});
const sessions = new SessionList({ open: go, deleted, failed: showNotice, read: ({ isApprover }) => approvals.watch(isApprover) });
const approvals = new Approvals({ closed: catchUp, failed: showNotice });
const showTurns = turnsView(byId("turns"), {
  ask,
  edit(turn) {
    draft.edit(turn);
    composer.open(draft);
    byId("message").focus();
  },
});
const announce = whenChanged(announcement, (words) => fill(byId("announcer"), words));

/** After a reload, a new chat's first message may have arrived although no reply did. */
async function open({ isReloaded = false } = {}) {
  const id = new URLSearchParams(location.search).get("session") || null;
  conversation?.leave();
  draft = draftOf(id);
  const sending = (id || isReloaded) && draft.sending;
  const opened = (conversation = new Conversation(id, { changed, ended, wentBack: showWentBack }, sending?.session));
  if (sending) expectBack(sending);
  checksDue = sending ? CHECKS : 0;
  drawerButton.ariaExpanded = false;
  clearNotice();
  sessions.mark(id);
  composer.open(draft);
  composer.focus();
  showTurns([]);
  scrolling.toEnd();
  repaint();
  const loading = Promise.all([sessions.refresh().then(repaint), id ? opened.load() : opened.refresh()]);
  await loading.catch((error) => opened === conversation && failed(error, () => open({ isReloaded })));
}

function go(id) {
  history.pushState(null, "", sessionUrl(id));
  open();
}

function deleted(id) {
  draftOf(id).clear();
  if (id === conversation.id) go(null);
}

/** What was typed in a chat that is gone moves to a new one. */
function failed(error, retry) {
  if (error.code !== "unknown_session") return showNotice(error, retry);
  if (draft !== draftOf(null)) draft.moveTo(draftOf(null));
  history.replaceState(null, "", sessionUrl(null));
  open();
  showNotice(error);
}

function send({ text, files, replaces }) {
  if (conversation.state !== "idle") return;
  const message = { id: newId("m"), text, files, replaces };
  draft.send(conversation.id, message);
  expectBack(message);
  ask(Promise.all(files.map(readFile)).then((files) => ({ message: text, messageId: message.id, replaces, files })));
}

/** It leaves the message box once the server has shown it back. */
function expectBack(message) {
  const [asked, from] = [conversation, draft];
  asked.expect(message.id, () => {
    from.delivered(message);
    if (asked !== conversation) return void sessions.refreshQuietly().then(repaint);
    if (from === draftOf(null)) from.moveTo((draft = draftOf(asked.id)));
    composer.open(draft);
    clearNotice(); // it may have arrived although its request seemed to fail
    history.replaceState(null, "", sessionUrl(asked.id));
    sessions.mark(asked.id);
  });
}

async function ask(request) {
  const asked = conversation;
  if (asked.state !== "idle") return;
  clearNotice();
  composer.focus();
  scrolling.toEnd();
  try {
    await asked.ask(request, agents.chosen);
  } catch (error) {
    if (asked !== conversation) return showNotice(error);
    failed(error);
    // The session has moved on without us.
    if (error.status === 409) await asked.load().catch(failed);
    if (error.status === 0 || error.status >= 500) checksDue = CHECKS; // it may have arrived all the same
  }
}

function changed() {
  const { state } = conversation;
  if (state !== lastState) {
    if (lastState === "reconnecting") clearUnreachable();
    if (state === "running" || ["sending", "running", "reconnecting"].includes(lastState)) sessions.refreshQuietly();
  }
  lastState = state;
  repaint();
}

function ended(event) {
  const asked = conversation;
  const rejection = event.type === "done" && rejectionOf(asked.transcript.last);
  // If it is refused, another tab has reported it. Either way the surface says what is wrong.
  if (rejection) asked.ask(rejection).catch(() => asked.refresh().catch(() => {}));
}

/** Much may have happened while the tab was in the background, or offline. */
async function catchUp() {
  if (document.hidden) return;
  const current = conversation;
  try {
    await sessions.refresh(false);
    clearUnreachable();
    repaint();
    await current.refresh();
  } catch (error) {
    if (current === conversation && error.code === "unknown_session") failed(error);
  }
}

/**
 * Nothing tells us of staff's decision, or of what became of a request with no reply.
 * The list is cheap to ask, and a chat that has changed comes first in it.
 */
async function poll() {
  const current = conversation;
  if (document.hidden || current.state !== "idle" || !(checksDue > 0 || current.transcript.waitsForStaff)) return;
  await sessions.refresh(false);
  checksDue--;
  const [updatedAt, before] = [sessions.updatedAt(current.id), current.transcript];
  if (updatedAt && updatedAt !== current.updatedAt) await current.refresh();
  if (current === conversation && current.transcript !== before) clearUnreachable();
}

async function pollForever() {
  await poll().catch(() => {});
  setTimeout(pollForever, POLL_MS);
}

function paint() {
  const { state, exists, agent, transcript, isLoaded, isStopping, uploaded } = conversation;
  const focused = document.activeElement;
  const [first] = transcript.turns;
  const title = (first?.question || first?.files.flatMap((file) => file.name ?? []).join(", "))?.slice(0, 80) || (exists ? "Chat" : "New chat");
  if (byId("title").textContent !== title) fill(byId("title"), title).title = title;
  byId("welcome").hidden = exists || !sessions.agents.length;
  agents.show(isLoaded ? sessions.agents : [], agent);
  draft.follow(conversation);
  composer.show({
    canSend: state === "idle" && sessions.agents.length > 0,
    canStop: state === "running" || state === "reconnecting",
    isStopping,
    uploaded,
  });
  showTurns(transcript.turns, state);
  announce(transcript.last, state);
  scrolling.keepUp();
  if (!focused.getClientRects().length || focused.disabled) composer.focus(); // it has just gone
}

/** A reply is read out once it has its verdict, and not word by word. */
function announcement(turn, state) {
  if (!turn || state === "sending" || state === "loading") return "";
  if (state === "running") return "Replying…";
  const { label, meaning = "" } = verdictOf(turn, state);
  const answer = state === "idle" && turn.blocks.findLast((block) => block.kind === "text");
  return `${label}. ${meaning} ${answer ? answer.text.slice(0, 1000) : ""}`;
}

/** Keeps a growing box at its end, unless the reader has scrolled up, or is in mid-click. */
function endFollower(box, content) {
  let follows = true;
  let isPressed = false;
  let lastTop = 0;

  function toEnd() {
    follows = true;
    box.scrollTop = box.scrollHeight;
    lastTop = box.scrollTop;
  }

  box.addEventListener("scroll", () => {
    if (box.scrollHeight - box.scrollTop - box.clientHeight < 4) follows = true;
    else if (box.scrollTop < lastTop) follows = false;
    lastTop = box.scrollTop;
  });
  box.addEventListener("pointerdown", () => (isPressed = true));
  for (const type of ["pointerup", "pointercancel", "contextmenu"]) addEventListener(type, () => (isPressed = false));
  const keepUp = () => follows && !isPressed && toEnd();
  const resizing = new ResizeObserver(keepUp);
  resizing.observe(box); // a notice or a phone's keyboard takes room
  resizing.observe(content); // a picture has loaded
  return { toEnd, keepUp };
}

function showDrawer(isOpen) {
  drawerButton.ariaExpanded = isOpen;
  (isOpen ? byId("new") : drawerButton).focus();
}

byId("skip").after(header("Chat"));
byId("skip").addEventListener("click", () => byId("message").focus());
byId("new").addEventListener("click", () => go(null));
drawerButton.addEventListener("click", () => showDrawer(drawerButton.ariaExpanded !== "true"));
addEventListener("keydown", (event) => {
  const isOnTop = drawerButton.ariaExpanded === "true" && !document.querySelector("dialog[open]");
  if (event.key === "Escape" && isOnTop) showDrawer(false);
});
addEventListener("popstate", () => open());
addEventListener("signedout", () => showSignedOut(() => sessions.refresh().catch(() => {})));
for (const type of ["focus", "online", "visibilitychange", "token"]) addEventListener(type, catchUp);
open({ isReloaded: true });
pollForever();
