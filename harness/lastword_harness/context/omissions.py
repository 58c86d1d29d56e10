"""What a view lacks of its history, as the model and the caller are told it."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from lastword_harness.content.files import label_of
from lastword_harness.content.messages import LeftOut, Part, SessionMessage, parts_of, results_of

NOTE = "[Note, not from the user: {}]"
NOTE_TOKENS = 100  # room for `Omissions.note`
# They hold no counts, so that a request's start stays the same and the provider's cache holds.
_EARLIER = (
    "Earlier parts of this conversation are left out. Ask for what you need, and don't guess."
)
_STEPS = "Some of your steps since the user's last message are left out. Their effects stand."


@dataclass(slots=True)
class Omissions:
    summarised: int = 0  # messages that a summary stands for
    missing: int = 0  # messages that nothing stands for
    shortened: int = 0
    files: Counter[str] = field(default_factory=Counter)  # by label
    lacks_earlier: bool = False
    lacks_steps: bool = False  # of the latest turn

    @classmethod
    def between(
        cls, history: Sequence[SessionMessage], view: Sequence[SessionMessage]
    ) -> "Omissions":
        """By content, since a user's own `trim` gives copies, and may have changed anything."""
        found = cls()
        if view == history:
            return found
        parts = [part for message in view for part in parts_of(message)]
        sent = Counter(map(_identity, parts))
        results = {result["toolUseId"]: result for result in results_of(parts)}
        in_latest_turn = True
        for message in reversed(history):
            in_latest_turn &= message["role"] != "user"
            identities = list(map(_identity, parts_of(message)))
            sent.subtract(identities)
            is_whole = all(sent[each] >= 0 for each in identities)
            found.missing += not is_whole
            for result in results_of(parts_of(message)) if is_whole else ():
                if (shown := results[result["toolUseId"]]) != result:
                    is_whole = False
                    found.shortened += 1
                    lost = (f for f in result.get("files", ()) if f not in shown.get("files", ()))
                    found.files.update(map(label_of, lost))
            found.lacks_steps |= in_latest_turn and not is_whole
            found.lacks_earlier |= not (in_latest_turn or is_whole)
        return found

    @property
    def note(self) -> str:
        said = [_EARLIER] * self.lacks_earlier + [_STEPS] * self.lacks_steps
        return NOTE.format(" ".join(said)) if said else ""

    def include(self, other: "Omissions") -> None:
        """A turn reports the most that any of its rounds lacked."""
        self.summarised = max(self.summarised, other.summarised)
        self.missing = max(self.missing, other.missing)
        self.shortened = max(self.shortened, other.shortened)
        self.files |= other.files

    def for_caller(self) -> LeftOut:
        told = LeftOut()
        if messages := self.summarised + self.missing:
            told["messages"], told["summarised"] = messages, self.summarised
        if self.shortened:
            told["shortened"] = self.shortened
        if self.files:
            told["files"] = list(self.files.elements())
        return told


def _identity(part: Part) -> Hashable:
    if part["type"] == "text":
        return "text", part["text"]
    if part["type"] == "tool_use":
        return "call", part["id"]
    if part["type"] == "tool_result":
        return "result", part["toolUseId"]
    return "file", part["url"]
