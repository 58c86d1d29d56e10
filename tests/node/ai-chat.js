// Plays steps on the AI SDK's chat, which is `useChat` without React, and reports after each.
import { approve, signIn } from "./people.js";
import { script } from "./script.js";

await script(async ({ sdk, url, agent, id, token, lastOnly, files = "data", steps }) => {
  signIn(token);
  const ai = await import(sdk);
  const api = `${url}/api/chat`;
  const ranInPage = [];
  let posts = 0;
  const history = async () =>
    (await (await fetch(`${url}/api/sessions/${id}?format=ai-sdk&files=${files}`)).json()).messages;

  class Chat extends ai.AbstractChat {}
  const open = (messages) => {
    const state = {
      status: "ready",
      messages,
      snapshot: (value) => structuredClone(value),
      pushMessage: (message) => state.messages.push(structuredClone(message)),
      popMessage: () => state.messages.pop(),
      replaceMessage: (at, message) => (state.messages[at] = structuredClone(message)),
    };
    const chat = new Chat({
      id,
      state,
      transport: new ai.DefaultChatTransport({
        api,
        prepareSendMessagesRequest: ({ id, messages, trigger, messageId }) => {
          if (++posts > 10) throw new Error("it loops");
          const body = lastOnly ? { message: messages.at(-1) } : { messages, trigger, messageId };
          return { api: `${api}?agent=${agent}&files=${files}`, body: { id, ...body } };
        },
      }),
      sendAutomaticallyWhen: (chat) =>
        ai.lastAssistantMessageIsCompleteWithToolCalls(chat) ||
        ai.lastAssistantMessageIsCompleteWithApprovalResponses(chat),
      onToolCall: ({ toolCall: { toolName, toolCallId } }) => {
        ranInPage.push(toolName);
        chat.addToolOutput({ tool: toolName, toolCallId, output: { city: "Oslo" } });
      },
    });
    return chat;
  };

  let chat = open([]);
  const tick = () => new Promise((resolve) => setTimeout(resolve, 5));
  const until = async (condition) => {
    while (!(await condition())) await tick();
  };
  const shows = (text) => until(() => JSON.stringify(chat.messages).includes(text));
  // An automatic request begins within the promise jobs that run before any timer.
  const settled = () => until(async () => (await tick(), ["ready", "error"].includes(chat.status)));
  const actions = {
    send: (message) => chat.sendMessage(typeof message === "string" ? { text: message } : message),
    edit: (text) => chat.sendMessage({ text, messageId: chat.messages[0].id }),
    regenerate: () => chat.regenerate(),
    decide: (decision) => {
      const part = chat.lastMessage.parts.find((part) => part.state === "approval-requested");
      return chat.addToolApprovalResponse({ id: part.approval.id, ...decision });
    },
    answer: (output) => {
      const { toolCallId } = chat.lastMessage.parts.find(({ state }) => state === "input-available");
      return chat.addToolOutput({ toolCallId, output });
    },
    approve: (decision) => approve(url, id, decision),
    drop: () => chat.stop(),
    reload: async () => {
      await chat.stop();
      chat = open(await history());
    },
    resume: () => chat.resumeStream(),
    get: (url) => fetch(url),
    forge: (changes) => {
      const part = chat.lastMessage.parts.find((part) => part.toolCallId);
      Object.assign(part, changes);
      return chat.sendMessage();
    },
    have: (messages) => (chat.messages = messages),
  };

  const reports = [];
  for (const [action, argument, awaitedText] of steps) {
    const done = actions[action](argument);
    if (awaitedText) await shows(awaitedText);
    else await Promise.resolve(done).then(settled);
    const stored = (await history()) ?? [];
    if (stored.length && stored.every((message) => message.parts.length)) {
      await ai.validateUIMessages({ messages: stored });
    }
    const { status, error, messages } = chat;
    reports.push(
      structuredClone({ status, error: error?.message, messages, stored, posts, ranInPage }),
    );
  }
  return reports;
});
