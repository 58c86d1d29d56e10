// For each case, @adia-ai/agent holds a conversation, or @adia-ai/llm makes one unstreamed call.
import { createAgent, defineTool, promptLayer, reduce } from "@adia-ai/agent";
import { chat } from "@adia-ai/llm";
import { script } from "./script.js";

const lookup = {
  name: "lookup_order",
  description: "Where an order is.",
  inputSchema: { type: "object", properties: { id: { type: "string" } }, required: ["id"] },
};

async function converse(llm, questions) {
  const agent = createAgent({
    llm,
    prompt: [promptLayer("identity", "You are the support assistant.", { cache: true })],
    tools: [defineTool({ ...lookup, execute: async () => "It has shipped." })],
  });
  let session = agent.createSession();
  const turns = [];
  for (const question of questions) {
    const events = [];
    try {
      for await (const event of agent.send(session, question)) {
        session = reduce(session, event);
        events.push(event.type === "error" ? { ...event, error: event.error.message } : event);
      }
    } catch (error) {
      events.push({ type: "thrown", error: error.message });
    }
    turns.push(events);
  }
  return { turns, session };
}

await script(async ({ cookie, cases }) => {
  // Node has no cookie jar. This does what a browser would.
  const plainFetch = fetch;
  if (cookie) {
    globalThis.fetch = (url, init) =>
      plainFetch(url, { ...init, headers: { ...init.headers, cookie } });
  }
  const results = [];
  for (const { questions, ...llm } of cases) {
    const messages = [{ role: "user", content: "Hello" }];
    const result = questions ? converse(llm, questions) : chat({ ...llm, messages });
    results.push(await result.catch((error) => ({ error: error.message })));
  }
  return results;
});
