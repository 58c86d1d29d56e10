// Why the page has nothing, or nothing new, to show.

import { explain } from "../shared/api.js";
import { h } from "../shared/view.js";

const OWN_WORDS = {
  no_stream_log: {
    title: "The stream log is off",
    detail: "This page reads it. Set stream_log = true and restart, or use /metrics.",
  },
  database_unavailable: {
    title: "The database can't be used",
    detail: "Replies are still relayed, and counted in /metrics. The server's log has the cause.",
  },
  invalid_request: { title: "This address has a filter that can't be used" },
  unknown_stream: { title: "This stream is not in the log" },
};

/** Whether asking again, with nothing changed, may help. A stream is logged when it ends. */
export function isRetryable({ status, code }) {
  return status === 0 || status >= 500 || (status === 404 && code === "unknown_stream");
}

export function notice(error, isStale) {
  const { title, detail } = { ...explain(error), ...OWN_WORDS[error.code] };
  const isBadAddress = ["invalid_request", "unknown_stream"].includes(error.code);
  return [
    h("div", {}, h("strong", {}, title), detail, isStale && " What you see below is out of date."),
    isBadAddress ? h("a", { href: "./" }, "Start over") : h("button", { type: "button", "data-retry": true }, "Try again"),
  ];
}
