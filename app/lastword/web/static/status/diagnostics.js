// Each of the auditor's diagnostics: what happened, and what to do. docs/auditor.md has the reference.

const REPORT = "Retry. If it recurs, send the request id to whoever runs the server or gateway.";
const LOST = `Events were lost on the way. ${REPORT}`;

const DIAGNOSTICS = {
  missing_terminal: ["The reply ended before its last word.", "Discard the fragment and retry. If it recurs, look for a timeout in a gateway or load balancer on the way."],
  missing_start: ["The reply's opening event never came.", `A resumed stream needs nothing. For any other: ${REPORT}`],
  event_before_start: ["An event came ahead of the start.", REPORT],
  message_delta_without_start: ["The message's ending came ahead of its start.", REPORT],
  duplicate_start: ["The reply, or a part of it, began twice.", "Look for a gateway that retries in mid-stream and joins two answers."],
  duplicate_terminal: ["The reply ended twice.", "Look for a gateway that adds an ending of its own."],
  event_after_terminal: ["More came after the end.", REPORT],
  delta_without_start: ["Content came for a part that never began, or a tool call has no name.", LOST],
  delta_after_done: ["Content came for a part that was closed.", `Events are out of order. ${REPORT}`],
  done_without_start: ["A part closed that never began.", LOST],
  duplicate_done: ["A part closed twice.", `Make sure that no tool ran twice. ${REPORT}`],
  open_unit_at_terminal: ["A part was still open at the end.", "As a warning it needs nothing. As an error, don't use that part, and retry."],
  non_increasing_sequence: ["A sequence number repeated or went back.", "Look for a replay, such as resuming from too early an event."],
  terminal_status_mismatch: ["The last event and its response's status disagree.", "Go by the outcome, not by the event's name."],
  missing_stop_reason: ["The message stopped with no stop reason.", `A gateway may be hiding a cut. ${REPORT}`],
  missing_tool_call: ["The model stopped for a tool, and called none.", "Retry. On your own server, check the tool parser and the chat template."],
  invalid_tool_arguments: ["A tool call's arguments are not JSON.", "Don't repair or run the call. Raise the token limit, or retry."],
  invalid_event: ["An event is not JSON, or a field has the wrong type.", `Check that the path suits this server's dialect. ${REPORT}`],
  unexpected_body: ["The body is a web page or foreign JSON, or its compression is corrupt.", "Check the base URL, and look for a login page on the way."],
  max_events: ["The reply had more events than the auditor allows.", "Look for a model in a loop."],
  max_open_units: ["Too many parts were open at once.", "Look for a server that never closes them."],
  max_event_bytes: ["An event was too large, and was not audited.", "Raise the limit if such events are real."],
  max_argument_bytes: ["The tool arguments were too large to check.", "Raise the limit if such calls are real."],
  unknown_encoding: ["Lastword can't inflate this content-encoding, so it could not audit the bytes.", "Have the client accept only gzip, deflate, br or zstd."],
  auditor_fault: ["The auditor itself failed.", "This is a bug in Lastword. File it with the traceback from the log."],
  unknown_stop_reason: ["The stop reason is not known, so the reply counts as cut short.", "Say what it means, in this upstream's stop_reasons."],
  unknown_event: ["An event type is not known.", "Nothing, unless every event is unknown: then check the dialect."],
  empty_answer: ["The model finished with no answer, or with reasoning alone.", "Decide whether to ask again. The setting retry_empty does that."],
  truncated_event: ["The body ended inside an event.", "Go by the outcome. After the last word, only the usage may be missing."],
  stray_text: ["Some text belongs to no event.", "Find what writes into the stream. Some SDKs raise on it."],
  missing_choice: ["Fewer choices came than were asked for.", "The server ignores n. Send one request for each answer."],
  text_mismatch: ["The pieces of a text do not add up to its final copy.", `A piece was lost or doubled. ${REPORT}`],
  unexpected_form: ["The reply is in a form that the client's SDK can't read, such as JSON for a stream.", "Ask for the form that the server sends, or tell whoever runs it."],
  leaked_tool_call: ["A tool call stayed in the text, and no tool will run.", "On your own server, check the tool parser. Name it in fail_on to retry."],
  repetition: ["The answer collapsed into a loop.", "Check the sampling settings. Name it in fail_on to stop and retry."],
  unclosed_json: ["JSON was asked for, and the answer leaves it open.", "Don't repair it. Name it in fail_on to retry."],
  hidden_token_limit: ["The answer claims to be whole, but used exactly the tokens that it was allowed.", "Raise the token limit."],
};

export function advise(code, details) {
  if (details?.includes("set trust_done")) return { meaning: "The reply gave no finish reason.", advice: "If this server never sends one, set trust_done for it." };
  const [meaning, advice] = Object.hasOwn(DIAGNOSTICS, code) ? DIAGNOSTICS[code] : ["A newer Lastword found this.", REPORT];
  return { meaning, advice };
}
