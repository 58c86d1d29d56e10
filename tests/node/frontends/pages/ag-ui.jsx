import { HttpAgent } from "@ag-ui/client";
import {
  JSONGenerativeUI,
  createActionRegistry,
  defaultGenerativeUILibrary,
} from "@assistant-ui/generative-ui/react";
import {
  AssistantRuntimeProvider,
  CompositeAttachmentAdapter,
  SimpleImageAttachmentAdapter,
  SimpleTextAttachmentAdapter,
  useAssistantToolUI,
} from "@assistant-ui/react";
import { useAgUiRuntime, useAgUiSendA2uiAction } from "@assistant-ui/react-ag-ui";
import { useMemo } from "react";
import { assistantUiApi as api, headers, show } from "./common.jsx";
import { Thread } from "./thread.jsx";

const agent = new HttpAgent({ url: api, headers, threadId: crypto.randomUUID() });
const attachments = new CompositeAttachmentAdapter([
  new SimpleImageAttachmentAdapter(),
  new SimpleTextAttachmentAdapter(),
]);

function Surfaces() {
  const send = useAgUiSendA2uiAction();
  const { render } = useMemo(() => {
    const actions = createActionRegistry({ "a2ui:action": ({ payload }) => send(payload) });
    return new JSONGenerativeUI({ library: defaultGenerativeUILibrary, actions }).present();
  }, [send]);
  useAssistantToolUI({ toolName: "present", render });
}

const Page = () => (
  <AssistantRuntimeProvider runtime={useAgUiRuntime({ agent, adapters: { attachments } })}>
    <Surfaces />
    <Thread />
  </AssistantRuntimeProvider>
);

show(<Page />);
