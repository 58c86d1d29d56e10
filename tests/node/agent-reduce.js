// The npm agent package as a peer: it folds our events, and runs a turn for us to fold.
import { createAgent, createSession, reduceAll } from "@adia-ai/agent";
import { script } from "./script.js";

async function ownTurn(rounds) {
  const client = {
    async *stream() {
      yield* rounds.shift();
    },
  };
  const add = { name: "add", inputSchema: { type: "object" }, execute: ({ a, b }) => `${a + b}` };
  const events = [];
  const agent = createAgent({ llm: { client }, tools: [add] });
  for await (const event of agent.send(createSession("s"), "Go")) events.push(event);
  return events;
}

await script(async ({ streams, rounds }) => {
  streams ??= [await ownTurn(rounds)];
  return streams.map((events) => ({ events, session: reduceAll(createSession("s"), events) }));
});
