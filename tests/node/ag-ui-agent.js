// Plays steps on AG-UI's HttpAgent, and reports after each.
import { HttpAgent } from "@ag-ui/client";
import { approve, signIn } from "./people.js";
import { script } from "./script.js";

await script(async ({ url, agent: name, id, token, tools, steps }) => {
  signIn(token);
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
  const started = []; // calls
  const onToolCallStartEvent = ({ event }) => void started.push(event.toolCallId);
  const subscriber = { onRunFinishedEvent: note, onRunErrorEvent: note, onToolCallStartEvent };
  const run = (input) => {
    ending = failure = undefined;
    running = agent
      .runAgent({ tools, ...input }, subscriber)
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
    cancel: () => run({ resume: resume({ status: "cancelled" }) }),
    approve: (decision) => approve(url, id, decision),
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
    const { messages } = agent;
    reports.push(structuredClone({ messages, stored, ending, failure, warnings, started }));
  }
  return reports;
});
