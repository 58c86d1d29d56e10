"""What import-linter can't see: a reach into an object, and a name with two meanings."""

import ast
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).parent.parent


def test_the_app_and_the_harness_do_not_reach_into_an_audit():
    reaches = [
        f"{file.relative_to(ROOT)}:{node.lineno}"
        for folder in ("app", "harness")
        for file in (ROOT / folder).rglob("*.py")
        for node in ast.walk(ast.parse(file.read_text("utf-8")))
        if isinstance(node, ast.Attribute)
        and node.attr in ("tracker", "findings", "body")
        and ast.unparse(node.value).endswith("audit")
    ]
    assert reaches == []


def test_no_two_public_classes_share_a_name():
    names = Counter(
        node.name
        for folder in ("app", "auditor", "harness")
        for file in (ROOT / folder).rglob("*.py")
        for node in ast.parse(file.read_text("utf-8")).body
        if isinstance(node, ast.ClassDef) and not node.name.startswith("_")
    )
    assert [name for name, count in names.items() if count > 1] == []
