// assistant-ui's primitives, for either runtime.
import {
  ActionBarPrimitive as Actions,
  AttachmentPrimitive,
  BranchPickerPrimitive as Branches,
  ComposerPrimitive as Composer,
  ErrorPrimitive,
  MessagePrimitive as Message,
  ThreadPrimitive,
  useAssistantInstructions,
  useAssistantTool,
} from "@assistant-ui/react";
import { CONTEXT, Call, Decision, PICK, pick } from "./common.jsx";

const PICK_TOOL = {
  toolName: PICK.name,
  description: PICK.description,
  parameters: { type: "object", properties: {} },
  execute: pick,
};

const Text = ({ text }) => <p className="text">{text}</p>;
const Reasoning = ({ text }) => <i className="reasoning">{text}</i>;
const Attachment = () => <AttachmentPrimitive.Name />;

const Tool = ({ toolName, args, result, approval, respondToApproval }) => (
  <Call name={toolName} result={result}>
    {approval && approval.approved === undefined && (
      <Decision decide={respondToApproval} about={args} />
    )}
  </Call>
);

const BranchPicker = () => (
  <Branches.Root hideWhenSingleBranch>
    <Branches.Previous>Previous</Branches.Previous>
    <Branches.Next>Next</Branches.Next>
  </Branches.Root>
);

const UserMessage = () => (
  <Message.Root className="user">
    <Message.Parts components={{ Text }} />
    <Actions.Edit>Edit</Actions.Edit>
    <BranchPicker />
  </Message.Root>
);

const EditComposer = () => (
  <Composer.Root>
    <Composer.Input aria-label="Edited" />
    <Composer.Send>Save</Composer.Send>
  </Composer.Root>
);

const AssistantMessage = () => (
  <Message.Root className="assistant">
    <Message.Parts components={{ Text, Reasoning, tools: { Fallback: Tool } }} />
    <Message.Error>
      <ErrorPrimitive.Message role="alert" />
    </Message.Error>
    <Actions.Reload>Regenerate</Actions.Reload>
    <BranchPicker />
  </Message.Root>
);

export function Thread() {
  useAssistantInstructions(CONTEXT);
  useAssistantTool(PICK_TOOL);
  return (
    <ThreadPrimitive.Root>
      <ThreadPrimitive.Messages components={{ UserMessage, EditComposer, AssistantMessage }} />
      <ThreadPrimitive.If running>
        <progress />
      </ThreadPrimitive.If>
      <Composer.Root>
        <Composer.Attachments components={{ Attachment }} />
        <Composer.AddAttachment>Attach</Composer.AddAttachment>
        <Composer.Input placeholder="Type a message" />
        <Composer.Cancel>Stop</Composer.Cancel>
      </Composer.Root>
    </ThreadPrimitive.Root>
  );
}
