// Reads the native protocol's stream. EventSource can neither POST nor send a token.

import { parse } from "../shared/json.js";

const SILENCE_MS = 60_000; // four missed keep-alives: the connection is dead

/** Each `{id, event}`, until the stream ends or breaks. The last event tells which it was. */
export async function* eventsOf(response) {
  if (response.status === 204) return;
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  const close = () => reader.cancel().catch(() => {});
  let [partial, id] = ["", 0];
  try {
    for (;;) {
      const watchdog = setTimeout(close, SILENCE_MS);
      const { value, done } = await reader.read().catch(() => ({ done: true }));
      clearTimeout(watchdog);
      if (done) return;
      const lines = value.split("\n");
      lines[0] = partial + lines[0];
      partial = lines.pop();
      for (const line of lines) {
        if (line.startsWith("id:")) id = Number(line.slice(3));
        if (line.startsWith("data:")) yield { id, event: parse(line.slice(5)) };
      }
    }
  } finally {
    close();
  }
}
