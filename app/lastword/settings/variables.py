"""A misspelt variable would be ignored in silence, and leave Lastword unprotected or unguarded."""

import difflib
import re
from collections.abc import Collection, Iterator, Mapping

PREFIX = "LASTWORD_"
# What a Service named lastword, or lastword-something, puts in a variable that ends in _PORT.
KUBERNETES_LINK = re.compile(r"(tcp|udp|sctp)://")
_KUBERNETES_NAME = re.compile(r"_SERVICE_(HOST|PORT)|_PORT_\d+_(TCP|UDP|SCTP)")


def misspelt_variables(
    environ: Mapping[str, str], known: Collection[str], in_use: Collection[str | None]
) -> Iterator[str]:
    """Only near misses: platforms and users have `LASTWORD_*` variables of their own."""
    for name, value in sorted(environ.items()):
        is_meant = name in known or name in in_use or name.removesuffix("_FILE") in in_use
        is_platforms = KUBERNETES_LINK.match(value) or _KUBERNETES_NAME.search(name)
        if value.strip() and not (is_meant or is_platforms) and (near := _nearest(name, known)):
            yield f"{name} is not a setting: did you mean {near}? If not, rename or unset it"


def _nearest(name: str, known: Collection[str]) -> str | None:
    name = name.upper().replace("-", "_")
    if slips := [each for each in known if _is_one_slip_from(name, each)]:
        return name if name in known else min(slips)
    keys = [each.removeprefix(PREFIX) for each in known] if name.startswith(PREFIX) else []
    close = difflib.get_close_matches(name.removeprefix(PREFIX), keys, 1, cutoff=0.8)
    return PREFIX + close[0] if close else None


def _is_one_slip_from(typed: str, meant: str) -> bool:
    """A letter that is wrong, missing or extra, or two that changed places."""
    at = next((at for at, letter in enumerate(meant) if typed[at : at + 1] != letter), len(meant))
    a, b = typed[at:], meant[at:]
    return a[1:] == b[1:] or a[1:] == b or a == b[1:] or a[1::-1] + a[2:] == b
