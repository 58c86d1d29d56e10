// `useChat` alone, whose Stop only closes the connection.
import { useChat } from "@ai-sdk/react";
import {
  DefaultChatTransport,
  getToolName,
  isToolUIPart,
  lastAssistantMessageIsCompleteWithApprovalResponses as sendAutomaticallyWhen,
} from "ai";
import { Call, Decision, api, headers, query, show } from "./common.jsx";

const id = query.get("thread") ?? crypto.randomUUID();
const transport = new DefaultChatTransport({ api, headers });
const stored = await fetch(`${LASTWORD}/api/sessions/${id}?format=ai-sdk`, { headers });
const { messages = [] } = await stored.json();

function Part({ part, chat }) {
  if (part.type === "text") return <p className="text">{part.text}</p>;
  if (!isToolUIPart(part)) return null;
  const decide = (decision) => chat.addToolApprovalResponse({ id: part.approval.id, ...decision });
  return (
    <Call name={getToolName(part)} result={part.output ?? part.errorText}>
      {part.state === "approval-requested" && <Decision decide={decide} about={part.input} />}
    </Call>
  );
}

function Page() {
  const chat = useChat({ id, messages, transport, sendAutomaticallyWhen, resume: true });
  const send = (form) => void chat.sendMessage({ text: form.get("text") });
  return (
    <>
      {chat.messages.map(({ id, role, parts }) => (
        <div key={id} className={role}>
          {parts.map((part, at) => (
            <Part key={at} part={part} chat={chat} />
          ))}
        </div>
      ))}
      {["submitted", "streaming"].includes(chat.status) && <progress />}
      <form action={send}>
        <input name="text" placeholder="Type a message" />
      </form>
      <button onClick={() => chat.stop()}>Stop</button>
    </>
  );
}

show(<Page />);
