"""A name that the manual shows changes only on purpose."""

from difflib import unified_diff

from tests.support import surface

ADVICE = (
    "If this is meant, run `python -m tests.support.surface`. "
    "For a line that goes or changes, also put the upgrade step in CHANGELOG.md."
)


def test_the_documented_names_are_those_of_the_snapshot():
    kept = surface.SNAPSHOT.read_text("utf-8").splitlines()
    changes = list(unified_diff(kept, surface.lines(), "snapshot", "code", n=0, lineterm=""))
    assert not changes, "\n".join([*changes, ADVICE])
