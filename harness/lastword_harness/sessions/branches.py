"""A conversation is a tree of exchanges: a user's message that has an id, and all that answered it.

`messages` is the one path that the model sees. An edit or a regeneration moves exchanges from
there to `branches`, and a switch brings them back. None is ever erased.
"""

from collections.abc import Iterator
from itertools import count, pairwise
from typing import NotRequired, TypedDict, TypeVar, cast

from lastword_harness.content.messages import Memory, SessionMessage


class Branch(TypedDict):
    """An exchange that is off the path."""

    at: int  # how many messages come before it
    after: str | None  # the key of the exchange that it follows
    messages: list[SessionMessage]


class Replaced(TypedDict):
    at: int  # of the exchange that is to replace it
    branch: str


class Tree(TypedDict):
    messages: list[SessionMessage]
    branches: NotRequired[dict[str, Branch]]  # by key
    replaced: NotRequired[Replaced]  # where to go back to, until the new answer is whole
    memory: NotRequired[Memory]


T = TypeVar("T", bound=Tree)


def exchange_key(id: str, version: int) -> str:
    """A message that is answered again keeps its id, so the id alone can't name an exchange."""
    return id if version == 1 else f"{id}~{version}"


def key_of(message: SessionMessage) -> str:
    return exchange_key(message["id"], message.get("version", 1))


def asked_on_path(tree: Tree) -> list[SessionMessage]:
    return [message for message in tree["messages"] if _opens_exchange(message)]


def asked_after(tree: Tree, key: str | None) -> str | None:
    """The id of the message that follows this exchange on the path. With None, of the first."""
    asked = asked_on_path(tree)
    following = dict(zip([None, *map(key_of, asked)], asked, strict=False)).get(key)
    return None if following is None else following["id"]


def asked_anywhere(tree: Tree) -> dict[str, SessionMessage]:
    """By key. Of one message's versions, the last is that on the path, or else the newest."""
    aside = (branch["messages"][0] for branch in tree.get("branches", {}).values())
    by_age = sorted(filter(_opens_exchange, aside), key=lambda message: message.get("version", 1))
    return {key_of(message): message for message in (*by_age, *asked_on_path(tree))}


def keys_by_id(tree: Tree) -> dict[str, str]:
    return {message["id"]: key for key, message in asked_anywhere(tree).items()}


def next_version(tree: Tree, id: str) -> int:
    taken = asked_anywhere(tree)
    return next(version for version in count(1) if exchange_key(id, version) not in taken)


def every_message(tree: Tree) -> Iterator[SessionMessage]:
    yield from tree["messages"]
    for branch in tree.get("branches", {}).values():
        yield from branch["messages"]


def forks(tree: Tree) -> dict[str, int]:
    """By key, the oldest first: the position at which the way to each branch leaves the path."""
    branches, found = tree.get("branches", {}), dict[str, int]()
    for key, branch in sorted(branches.items(), key=lambda item: item[1]["at"]):
        found[key] = found.get(branch["after"] or "", branch["at"])
    return {key: found[key] for key in branches}


def rewind(tree: T, at: int) -> T:
    """With the messages from `at` on set aside, to come back if no answer takes their place."""
    cut = _set_aside(tree, at)
    if "replaced" in cut:
        cut["replaced"] = Replaced(at=at, branch=cut["replaced"]["branch"])
    elif any(m["role"] == "assistant" and "earlier" not in m for m in tree["messages"][at:]):
        cut["replaced"] = Replaced(at=at, branch=next(reversed(cut["branches"])))
    return cast(T, cut)


def switch(tree: T, key: str) -> T:
    """With the path that ends in this exchange, if that is among the branches."""
    branches = _branches_of(tree)
    chain: list[Branch] = []
    following: str | None = key
    while following is not None and following in branches:
        chain.append(branches.pop(following))
        following = chain[-1]["after"]
    if not chain:
        return tree
    cut = _set_aside(cast(Tree, {**tree, "branches": branches}), chain[-1]["at"])
    cut["messages"] += [message for branch in reversed(chain) for message in branch["messages"]]
    cut.pop("replaced", None)
    return cast(T, cut)


def _set_aside(tree: Tree, at: int) -> Tree:
    messages, branches = tree["messages"], _branches_of(tree)
    after = next((key_of(m) for m in reversed(messages[:at]) if _opens_exchange(m)), None)
    starts = [n for n in range(at, len(messages)) if n == at or _opens_exchange(messages[n])]
    for start, end in pairwise([*starts, len(messages)]):
        asked = messages[start]
        key = key_of(asked) if _opens_exchange(asked) else _unused_key(branches)
        branches.pop(key, None)  # the last that was set aside is the last of them
        branches[key], after = Branch(at=start, after=after, messages=messages[start:end]), key
    cut: Tree = {**tree, "messages": messages[:at], "branches": branches}
    if memory := tree.get("memory", Memory()).copy():
        if "withheld" in memory:
            memory["withheld"] = [position for position in memory["withheld"] if position < at]
        if memory.get("summarised", 0) > at:  # it tells of what is now unsaid
            memory |= {"summary": "", "summarised": 0}
        cut["memory"] = memory
    return cut


def _branches_of(tree: Tree) -> dict[str, Branch]:
    return dict(tree.get("branches", {}))


def _unused_key(branches: dict[str, Branch]) -> str:
    return next(key for n in count(len(branches)) if (key := f"~{n}") not in branches)


def _opens_exchange(message: SessionMessage) -> bool:
    return message["role"] == "user" and "id" in message
