import { useChat } from "@ai-sdk/react";
import {
  convertFileListToFileUIParts,
  DefaultChatTransport,
  lastAssistantMessageIsCompleteWithApprovalResponses,
} from "ai";
import { useEffect } from "react";
import { createRoot } from "react-dom/client";
import { Message } from "./Message.jsx";

const LASTWORD = "http://localhost:8080";
const api = `${LASTWORD}/api/chat`;

// The session's id lives in the address, so a reload comes back to it.
if (!location.hash) history.replaceState(null, "", `#${crypto.randomUUID()}`);
const id = location.hash.slice(1);

async function loadSession() {
  const reply = await fetch(`${LASTWORD}/api/sessions/${id}?format=ai-sdk`);
  const body = await reply.json();
  if (reply.ok) return body;
  if (body.error.code === "unknown_session") return { messages: [], running: false };
  throw new Error(body.error.message);
}

function Chat({ session }) {
  const chat = useChat({
    id,
    messages: session.messages,
    transport: new DefaultChatTransport({ api }),
    sendAutomaticallyWhen: lastAssistantMessageIsCompleteWithApprovalResponses,
  });
  const isBusy = chat.status === "submitted" || chat.status === "streaming";

  async function catchUp() {
    const { messages, running } = await loadSession();
    if (!running) chat.setMessages(messages);
  }

  // As `resume: true`, but a turn that ended while the page loaded is not missed.
  useEffect(() => {
    if (session.running) chat.resumeStream().then(catchUp);
  }, []);

  async function send(event) {
    event.preventDefault();
    const form = event.target;
    const files = await convertFileListToFileUIParts(form.files.files);
    chat.sendMessage({ text: form.message.value, files });
    form.reset();
  }

  // `chat.stop()` only drops the connection, as a reload does, and the model would write on.
  async function stop() {
    await chat.stop();
    await fetch(`${api}/${id}/stop`, { method: "POST" });
    await catchUp();
  }

  return (
    <>
      {chat.messages.map((message) => (
        <Message key={message.id} message={message} decide={chat.addToolApprovalResponse} />
      ))}
      {chat.error && <p role="alert">{chat.error.message}</p>}
      <form onSubmit={send}>
        <input name="message" aria-label="Message" autoComplete="off" autoFocus required />
        <input name="files" aria-label="Files" type="file" multiple />
        <button disabled={isBusy}>Send</button>
        <button type="button" disabled={!isBusy} onClick={stop}>
          Stop
        </button>
        <button
          type="button"
          disabled={isBusy || !chat.messages.length}
          onClick={() => chat.regenerate()}
        >
          Regenerate
        </button>
      </form>
    </>
  );
}

const root = createRoot(document.querySelector("main"));
loadSession().then(
  (session) => root.render(<Chat session={session} />),
  (error) => root.render(<p role="alert">{`${LASTWORD}: ${error.message}`}</p>),
);
