import { createRoot } from "react-dom/client";

export const query = new URLSearchParams(location.search);
export const agentName = query.get("agent");
export const api = `${LASTWORD}/api/chat?agent=${agentName}`;
export const assistantUiApi = `${LASTWORD}/api/chat/assistant-ui?agent=${agentName}`;
export const headers = { authorization: `Bearer ${query.get("token")}` };

export const CONTEXT = "The user is looking at order 7.";
export const PICK = { name: "pick", description: "The colour that the user picked." };
window.picks = 0;
export const pick = async () => (window.picks++, "Blue");

export const show = (page) => createRoot(document.querySelector("main")).render(page);

export const Call = ({ name, result, children }) => (
  <p className="call">
    {name}: {typeof result === "string" ? result : JSON.stringify(result)}
    {children}
  </p>
);

export const Decision = ({ decide, about }) => (
  <>
    <code className="about">{JSON.stringify(about)}</code>
    <button onClick={() => decide({ approved: true })}>Approve</button>
    <button onClick={() => decide({ approved: false })}>Deny</button>
  </>
);
