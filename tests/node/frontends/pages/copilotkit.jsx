import { basicCatalog } from "@copilotkit/a2ui-renderer";
import {
  CopilotChat,
  CopilotKitProvider,
  useAgent,
  useAgentContext,
  useConfigureSuggestions,
  useCopilotKit,
  useDefaultRenderTool,
  useFrontendTool,
  useInterrupt,
} from "@copilotkit/react-core/v2";
import { CONTEXT, Call, Decision, PICK, agentName, headers, pick, query, show } from "./common.jsx";

const SUGGESTIONS = { instructions: "Be brief.", providerAgentId: agentName };

function Chat() {
  const { copilotkit } = useCopilotKit();
  const { agent } = useAgent({ agentId: agentName });
  useAgentContext({ description: "The page", value: CONTEXT });
  useFrontendTool({ ...PICK, handler: pick });
  useDefaultRenderTool({ render: Call });
  useInterrupt({
    agentId: agentName,
    render: ({ interrupt, resolve }) => <Decision decide={resolve} about={interrupt.metadata} />,
  });
  useConfigureSuggestions(query.has("suggest") ? SUGGESTIONS : null);

  // CopilotKit draws these two buttons, and leaves what they do to the page.
  const before = ({ id }) => agent.messages.slice(0, agent.messages.findIndex((m) => m.id === id));
  const run = (messages) => (agent.setMessages(messages), copilotkit.runAgent({ agent }));
  const onEditMessage = ({ message }) => run([...before(message), { ...message, content: prompt() }]);
  const onRegenerate = (reply) => {
    const asked = before(reply).findLast(({ role }) => role === "user");
    run([...before(asked), asked]);
  };
  const messageView = { userMessage: { onEditMessage }, assistantMessage: { onRegenerate } };
  return (
    <>
      {agent.isRunning && <progress />}
      <CopilotChat
        agentId={agentName}
        threadId={query.get("thread") ?? undefined}
        attachments={{ enabled: true }}
        messageView={{ ...messageView, toolCallDisplay: "separate" }}
      />
    </>
  );
}

show(
  <CopilotKitProvider runtimeUrl="/runtime" headers={headers} a2ui={{ catalog: basicCatalog }}>
    <Chat />
  </CopilotKitProvider>,
);
