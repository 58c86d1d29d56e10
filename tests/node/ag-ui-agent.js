// Plays steps on AG-UI's HttpAgent, and reports after each.
import { HttpAgent } from "@ag-ui/client";
import { script } from "./script.js";

await script(async ({ url, agent: name, id, tools, steps }) => {
  const warnings = [];
  console.warn = (...words) => warnings.push(words.join(" "));
  const open = () => new HttpAgent({ url: `${url}/api/chat?agent=${name}`, threadId: id });
  class Replay extends HttpAgent {
    requestInit() {
      return { method: "GET", signal: this.abortController.signal };
    }
  }

  let agent = open();
  let running, ending, failure;
  let count = 0;
  const note = ({ event }) => void (ending = event);
  const run = (input) => {
    ending = failure = undefined;
    running = agent
      .runAgent({ tools, ...input }, { onRunFinishedEvent: note, onRunErrorEvent: note })
      .catch((error) => (failure = error.message));
    return running;
  };
  const resume = (entry) => agent.pendingInterrupts.map(({ id }) => ({ interruptId: id, ...entry }));
  const actions = {
    send: (content) => {
      agent.addMessage({ id: `m${++count}`, role: "user", content });
      return run({ resume: resume({ status: "cancelled" }) });
    },
    edit: (content) => {
      agent.setMessages([{ ...agent.messages[0], ...(content && { content }) }]);
      return run();
    },
    decide: (payload) => run({ resume: resume({ status: "resolved", payload }) }),
    run: () => run(),
    add: (message) => agent.addMessage(message),
    drop: () => (agent.abortRun(), running),
    reload: () => void (agent = open()),
    replay: () => {
      agent = new Replay({ url: `${url}/api/chat/ag-ui/${id}/stream`, threadId: id });
      return run();
    },
    get: (url) => fetch(url).then(() => running),
    stop: () => fetch(`${url}/api/chat/${id}/stop`, { method: "POST" }).then(() => running),
  };

  const reports = [];
  for (const [action, argument, awaitedText] of steps) {
    const done = actions[action](argument);
    if (!awaitedText) await done;
    while (awaitedText && !JSON.stringify(agent.messages).includes(awaitedText)) {
      await new Promise((resolve) => setTimeout(resolve, 5));
    }
    const { messages: stored } = await (
      await fetch(`${url}/api/sessions/${id}?format=ag-ui`)
    ).json();
    reports.push(structuredClone({ messages: agent.messages, stored, ending, failure, warnings }));
  }
  return reports;
});
