"""What became of a call, and how the model is told of it."""

import re

from lastword_harness.content.messages import Status, ToolResultPart

DENIED = "The user denied this call."
DENIED_BY_APPROVER = "An approver denied this call."
NO_APPROVALS = "This call was denied. It needs an approval, and none can be given here."
NOT_APPROVED = "Not run: the conversation went on before anyone approved this call."
NOT_STARTED = "Not run: the turn ended before this call began."
RESERVED_SINCE = "Not run: this tool now needs an approver. Make the call again, to ask one."
WITHDRAWN = "Not run: the user withdrew this call."
INTERRUPTED = "No result: the turn ended first. The tool may or may not have run."
WAITING = (
    "Not run yet: this call still waits for an approver, and you will be told of the decision. "
    "Don't make it again. You can't withdraw it, but the user can."
)

# Sessions of format 0005 and before kept only the words of an error result.
_STORED_WORDS: dict[Status, re.Pattern[str]] = {
    "denied": re.compile(r"(The user|An approver) denied this call\. ?"),
    "not_run": re.compile(
        r"Not run: |There is no tool called |Invalid input|This call of \S+ was denied\.$"
    ),
    "unknown": re.compile(r"No result: the turn ended first\.|\S+ gave no result within \S+ s\.$"),
}


def with_status(result: ToolResultPart) -> ToolResultPart:
    """As it would be stored today."""
    if "status" in result:
        return result
    if not result.get("isError"):
        return {**result, "status": "done"}
    for status, words in _STORED_WORDS.items():
        if found := words.match(result["content"]):
            reason = result["content"][found.end() :] if status == "denied" else ""
            known: ToolResultPart = {**result, "status": status}
            return {**known, "reason": reason} if reason else known
    return {**result, "status": "failed"}


def status_of(result: ToolResultPart) -> Status:
    return with_status(result)["status"]
