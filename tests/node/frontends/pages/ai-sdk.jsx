import { defaultGenerativeUILibrary, renderGenerativeUI } from "@assistant-ui/generative-ui/react";
import { applyA2uiOperations, convertSurfaceToUISpec } from "@assistant-ui/generative-ui/a2ui";
import { AssistantRuntimeProvider, useAui, useAuiState } from "@assistant-ui/react";
import { AssistantChatTransport, useChatRuntime } from "@assistant-ui/react-ai-sdk";
import {
  lastAssistantMessageIsCompleteWithApprovalResponses,
  lastAssistantMessageIsCompleteWithToolCalls,
} from "ai";
import { assistantUiApi as api, headers, show } from "./common.jsx";
import { Thread } from "./thread.jsx";

const transport = new AssistantChatTransport({ api, headers });
const sendAutomaticallyWhen = (chat) =>
  lastAssistantMessageIsCompleteWithApprovalResponses(chat) ||
  lastAssistantMessageIsCompleteWithToolCalls(chat);

// This runtime knows nothing of A2UI, so the page draws the lines and sends the action.
function Surfaces() {
  const aui = useAui();
  const operations = useAuiState(({ thread }) => thread.messages)
    .flatMap((message) => message.content)
    .filter((part) => part.type === "data" && part.name === "surface")
    .map((part) => JSON.parse(part.data.line));
  const dispatch = ({ surfaceId, name, context }) => {
    const data = { kind: "surfaceAction", surfaceId, action: name, context };
    aui.thread.append({ role: "user", content: [{ type: "data", name: "clientMessage", data }] });
  };
  return [...applyA2uiOperations(new Map(), operations).state].map(([id, surface]) => (
    <div key={id}>
      {renderGenerativeUI(convertSurfaceToUISpec(surface).spec, defaultGenerativeUILibrary, {
        status: "done",
        dispatch,
      })}
    </div>
  ));
}

const Page = () => (
  <AssistantRuntimeProvider runtime={useChatRuntime({ transport, sendAutomaticallyWhen })}>
    <Surfaces />
    <Thread />
  </AssistantRuntimeProvider>
);

show(<Page />);
