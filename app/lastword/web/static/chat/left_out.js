const some = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

/** What a `done` says that the model was not sent, in a sentence. */
export function leftOutWords({ messages = 0, summarised = 0, shortened = 0, files = [] } = {}) {
  const summary = !summarised ? "" : summarised >= messages ? " (it had a summary)" : ` (it had a summary of ${summarised})`;
  const parts = [
    messages > 0 && some(messages, "earlier message") + summary,
    shortened > 0 && `part of ${some(shortened, "tool result")}`,
    ...files.slice(0, 3),
    files.length > 3 && some(files.length - 3, "more file"),
  ].filter(Boolean);
  return parts.length ? `Not sent to the model: ${parts.join(", ")}.` : undefined;
}
