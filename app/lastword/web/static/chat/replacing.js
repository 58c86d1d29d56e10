// If an edit or a regeneration fails, the session goes back to the earlier answer, and its history keeps no trace
// of that. So the tab notes the last turn before it asks: if that is on the path afterwards, the answer is back.

import { recall, remember } from "../shared/memory.js";
import { holdsUp } from "./calls.js";

export function noteReplacing(session, turn) {
  remember(`replacing:${session}`, turn?.key ?? "");
}

/** True once. Ask when no turn is running. */
export function hasGoneBack(session, { turns, last }) {
  const key = recall(`replacing:${session}`);
  const isBack = turns.some((turn) => turn.key === key);
  const mayYetFail = !isBack && last?.blocks.some(holdsUp);
  if (!mayYetFail) noteReplacing(session, null);
  return isBack;
}
