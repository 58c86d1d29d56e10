"""A2UI messages, for the tool that draws whatever it is given."""

import json

from tests.e2e.chat_page.steps import calls


def line(name, **fields):
    return json.dumps({"version": "v0.9", name: {"surfaceId": "form", **fields}})


def lines(*components, data=None):
    return [
        line("createSurface", catalogId="basic"),
        line("updateComponents", components=components),
        line("updateDataModel", value=data or {}),
    ]


def part(id, component, **properties):
    return {"id": id, "component": component, **properties}


def column(*parts):
    """Those whose ids begin with a capital are the root's children."""
    return part("root", "Column", children=[p["id"] for p in parts if p["id"].istitle()]), *parts


def bound(path):
    return {"path": path}


def call(name, **args):
    return {"call": name, "args": args}


def pressing(id, context=None, **more):
    action = {"event": {"name": id.lower(), "context": context or {}}}
    return part(id, "Button", child=id.lower(), action=action, **more), text(id.lower(), id)


def text(id, words):
    return part(id, "Text", text=words)


def draws(*components, data=None):
    return calls("draw", lines=lines(*components, data=data))


def last_heard(up):
    return up.requests[-1].json()["messages"][-1]["content"]


def options(*names):
    return [{"label": name, "value": name.lower()} for name in names]
