// The messages that nobody typed: a press of a surface's button, and the report of a bad surface.

import { parse } from "../shared/json.js";
import { holdsUp } from "./calls.js";
import { newId } from "./ids.js";

// A message's id tells, in every tab, which kind it is. That of a press ends in its button's number.
const [ACTION, REJECTION] = ["action", "rejection"];
// The server stores a press as a sentence with three pieces of JSON in it. Advice for the model may follow.
const PIECES = /^[^"]*("(?:[^"\\]|\\.)*")[^"]*("(?:[^"\\]|\\.)*")[^:]*:(.*\})/s;

export function isClientMessage({ id }) {
  return [ACTION, REJECTION].includes(id?.split("_")[0]);
}

export function pressRequest(surface, number) {
  const clientMessage = { kind: "surfaceAction", surfaceId: surface.id, ...surface.press(number) };
  return { messageId: `${newId(ACTION)}_${number}`, clientMessage };
}

/** `{words, surfaceId, number, action, context}`, if a press began this turn. */
export function pressOf({ id, question }) {
  const [kind, , number] = id?.split("_") ?? [];
  if (kind !== ACTION) return null;
  try {
    const [words, ...pieces] = PIECES.exec(question);
    const [surfaceId, action, context] = pieces.map(parse);
    return { words, surfaceId, number: Number(number), action, context };
  } catch {
    return null; // another client chose such an id
  }
}

/** The request that reports a turn's bad surface. A turn that answers such a report gets none, so it can't loop. */
export function rejectionOf({ id, blocks, ending }) {
  const isWaiting = blocks.some(holdsUp); // a message could cancel that
  if (id?.startsWith(`${REJECTION}_`) || isWaiting || ending?.outcome !== "completed") return null;
  for (const surface of blocks.filter((block) => block.kind === "surface")) {
    const { problem } = surface.draw();
    if (!problem) continue;
    const message = `In surface ${surface.id.slice(0, 80)}, ${problem}.`;
    return { messageId: newId(REJECTION), clientMessage: { kind: "validationRejection", code: "VALIDATION_FAILED", message } };
  }
  return null;
}
