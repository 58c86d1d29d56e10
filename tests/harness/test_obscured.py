"""Which of a button's values are hidden, and who gets them."""

import json

import pytest

from lastword_harness import Tool, ToolContext, events
from lastword_harness.sessions.obscured import seal, unseal
from lastword_harness.testing import Say
from tests.harness.turns import follow, of, play, scripted

PIN = "4711"


async def pressed(path, reads, context, *script, tools=()):
    field = {"component": "TextField", "variant": "obscured", "value": {"path": path}}
    button = {"component": "Button", "action": {"event": {"name": "go", "context": reads}}}

    def show(context: ToolContext):
        for component in (field, button):
            context.surface("s", json.dumps({"updateComponents": {"components": [component]}}))

    agent = scripted(Say(calls=[("show", {})]), "Shown.", *script, "Thanks.", tools=[show, *tools])
    _, session = await play(agent)
    press = {"kind": "surfaceAction", "surfaceId": "s", "action": "go", "context": context}
    return agent, *await follow(agent.send_client_message(session, press), session)


@pytest.mark.parametrize(
    ("path", "reads", "context"),
    [
        ("/pin", {"code": {"path": "/pin"}}, {"code": PIN}),
        ("/card/pin", {"card": {"path": "/card"}}, {"card": {"pin": PIN}}),
        ("pin", {"all": {"path": "/cards"}}, {"all": [{"pin": PIN}, {"pin": PIN + "0"}]}),
        ("/pins/0", {"pins": {"path": "/pins"}}, {"pins": [PIN]}),
        ("/pin", {"said": {"call": "formatString", "args": {"value": "${/pin}!"}}}, {"said": PIN}),
    ],
)
async def test_whatever_reads_the_field_is_hidden_and_the_rest_is_not(path, reads, context):
    agent, seen, session = await pressed(path, reads, context | {"day": "Friday"})
    assert PIN not in str([seen, session, agent.model.calls])
    assert '"day": "Friday"' in of(seen, events.Message)[0].text


async def test_a_tool_gets_it_only_whole_and_only_in_that_turn():
    got = []

    def use(given, context):
        got.append(given["pin"])
        return f"{given['pin']} is right"

    whole, within = ("use", {"pin": "[secret:pin]"}), ("use", {"pin": "x?q=[secret:pin]"})
    script = Say(calls=[whole]), Say(calls=[within]), "Done.", Say(calls=[whole])
    agent, seen, session = await pressed(
        "/pin", {}, {"pin": PIN}, *script, tools=[Tool("use", {}, use)]
    )
    assert (got, PIN in str([seen, session])) == ([PIN, "x?q=[secret:pin]"], False)
    seen, _ = await play(agent, "Again", session)
    assert (of(seen, events.ToolResult)[0].status, len(got)) == ("not_run", 2)


def test_only_one_of_its_keys_opens_a_sealed_value():
    sealed = seal({"[secret:a]": PIN}, ["old"])
    assert unseal([sealed], ["new", "old"]) == {"[secret:a]": PIN}
    assert unseal([sealed], ["new"]) == {}


async def test_a_later_press_has_another_handle():
    agent, _, session = await pressed("/pin", {}, {"pin": PIN}, "Again, please.")
    press = {"kind": "surfaceAction", "surfaceId": "s", "action": "go", "context": {"pin": "1"}}
    seen, _ = await follow(agent.send_client_message(session, press), session)
    assert '"pin": "[secret:pin.2]"' in of(seen, events.Message)[0].text


async def test_a_number_that_happens_to_hold_a_pin_stays_whole():
    use = Tool("use", {}, lambda given, context: f"PIN {PIN}, balance 1{PIN}")
    script = Say(calls=[("use", {"pin": "[secret:pin]"})])
    _, seen, _ = await pressed("/pin", {}, {"pin": PIN}, script, tools=[use])
    assert of(seen, events.ToolResult)[0].output == f"PIN [redacted], balance 1{PIN}"
