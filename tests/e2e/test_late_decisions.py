"""The AI SDK's and AG-UI's own clients, and a call that staff decide after later messages."""

import pytest

from lastword_harness.frontends.exchanges import WAITS_FOR_OTHERS
from tests.e2e.conftest import unique
from tests.e2e.frontends.rig import SECRET, token
from tests.e2e.shop_agent import calls, gate, heard, says, says_slowly, shop
from tests.e2e.test_ag_ui import agreed, result, said
from tests.e2e.test_ai_sdk import reply, shown
from tests.support import node

pytestmark = pytest.mark.slow

APPROVER = "ann-of-accounts"
STAFF = '{ role = "staff" }'
AGENTS = {
    "reserved": f"approvers = {{ refund = {STAFF}, scan = {STAFF}, lookup = {STAFF} }}",
    "chief": 'delegates = ["clerk"]\nrequire_claims = { site = "shop" }',
    "clerk": f"approvers = {{ lookup = {STAFF} }}",
}
WAITING = ["send", "Do it"], ["send", "I will wait"]
each_sdk = pytest.mark.parametrize("sdk", ["ai", "ai6"])


@pytest.fixture(scope="module")
def server(provider):
    node.ready()
    with shop(provider, f'jwt_secret = "{SECRET}"', AGENTS) as server:
        yield server


@pytest.fixture
def play(server):
    def play(*steps, sdk=None, agent="reserved"):
        given = {"url": server.url, "agent": agent, "id": unique(), "token": token(unique())}
        script = "ai-chat.js" if sdk else "ag-ui-agent.js"
        reports = node.run(script, {**given, "sdk": sdk, "tools": [], "steps": steps}, timeout=60)
        assert APPROVER not in str(reports)
        return reports

    return play


def approval(**more):
    return ["approve", {"token": token(APPROVER, role="staff"), **more}]


def statuses(messages):
    parts = (part for message in messages for part in message["parts"] if "toolCallId" in part)
    return [part["resultProviderMetadata"]["lastword"]["status"] for part in parts]


@each_sdk
def test_use_chat_is_told_the_result_once_with_its_next_reply(play, up, sdk):
    up.script(calls("refund"), *map(says, ["Sure.", "Paid.", "Yes.", "Bye."]))
    later = ["send", "So?"], ["send", "Bye"]
    _, waiting, _, told, last = play(*WAITING, approval(), *later, sdk=sdk)
    assert reply(waiting) == [("text", "Sure.")]
    assert statuses(waiting["messages"]) == statuses(waiting["stored"]) == ["waiting"]
    refunded = ("tool-refund", "output-available", "Refunded 7.")
    assert shown(told["messages"][-1]) == [refunded, ("text", "Yes.")]
    assert shown(last["messages"][-1]) == [("text", "Bye.")]
    assert (shown(last["stored"][1]), statuses(last["stored"])) == ([refunded], ["done"])


def test_ag_ui_gets_the_result_and_the_corrected_input_in_place(play, up):
    up.script(calls("refund"), *map(says, ["Sure.", "Paid.", "Yes."]))
    _, waiting, _, told = play(*WAITING, approval(input={"order": 8}), ["send", "So?"])
    assert agreed(waiting)[2] == ("tool", WAITS_FOR_OTHERS)
    assert waiting["messages"][2]["metadata"] == {"status": "waiting"}
    assert told["messages"][:5] == told["stored"][:5]
    assert told["messages"][1]["toolCalls"][0]["function"]["arguments"] == '{"order":8}'
    assert said(told)[2] == ("tool", "Refunded 8.")


@pytest.mark.parametrize("sdk", ["ai", "ai6", None])
def test_a_page_resumes_the_turn_that_a_late_decision_began(play, up, sdk):
    with gate() as (opened, url):
        up.script(calls("lookup"), says("Sure."), says_slowly("First, ", opened, "then."))
        resuming = [["reload"], ["resume" if sdk else "replay", None, "First, "], ["get", url]]
        *_, report = play(*WAITING, approval(runsOn=True), *resuming, sdk=sdk)
    if sdk:
        assert [m["id"] for m in report["messages"]] == [m["id"] for m in report["stored"]]
        assert shown(report["messages"][1]) == shown(report["stored"][1])
        texts = [part[1] for part in shown(report["messages"][-1]) if part[0] == "text"]
        assert texts == ["Sure.", "First, then."]
        assert str(report["messages"]).count("data-surface") == 1
    else:
        assert agreed(report)[-2:] == [("assistant", "Sure."), ("assistant", "First, then.")]


@each_sdk
def test_use_chat_answers_a_late_delegates_question_after_a_reload(play, up, sdk):
    script = calls("clerk"), calls("lookup"), says("Sure."), calls("refund")
    up.script(*script, says("Paid."), says("Done."))
    deciding = ["reload"], ["decide", {"approved": True}]
    *_, asked, done = play(*WAITING, approval(), *deciding, sdk=sdk, agent="chief")
    assert shown(asked["messages"][-1])[-1] == ("tool-refund", "approval-requested", None)
    assert (done["status"], done["posts"]) == ("ready", 3)
    outputs = [part[-1] for part in shown(done["messages"][-1])]
    assert outputs == ["Sure.", "Refunded 7.", "Paid.", "Done."]
    assert done["messages"][-1]["id"] == done["stored"][-1]["id"]
    marks = [part.get("callProviderMetadata") for part in done["stored"][1]["parts"][1:4]]
    assert marks == [None, *[{"lastword": {"via": "clerk"}}] * 2]


def test_ag_ui_answers_a_late_delegates_question(play, up):
    script = calls("clerk"), calls("lookup"), says("Sure."), calls("refund")
    up.script(*script, says("Paid."), says("Done."))
    *_, asked, done = play(*WAITING, approval(), ["run"], ["decide", True], agent="chief")
    assert [i["message"] for i in asked["ending"]["outcome"]["interrupts"]] == ["Run refund?"]
    assert agreed(done)[-1] == ("assistant", "Done.")
    marks = [call.get("metadata") for call in done["messages"][1]["toolCalls"]]
    assert marks == [None, *[{"via": "clerk"}] * 2]


def test_ag_ui_is_handed_a_browser_tool_that_staff_approved_late(play, up):
    up.script(calls("scan"), says("Sure."), says("Seen."))
    _, waiting, _, due, _, done = play(
        *WAITING, approval(), ["run"], result("scan", "A cat."), ["run"]
    )
    assert "toolCalls" not in str(waiting)
    assert due["ending"]["outcome"]["pendingToolCallIds"] == due["started"] == ["scan"]
    assert (said(done)[-1], heard(up)[2]) == (("assistant", "Seen."), ("tool", "A cat."))
    assert done["messages"][-1] == done["stored"][-1]


@each_sdk
def test_use_chat_finds_a_browser_tool_that_staff_approved_late(play, up, sdk):
    up.script(calls("scan"), says("Sure."), says("Seen."))
    *_, due, done = play(*WAITING, approval(), ["reload"], ["answer", "A cat."], sdk=sdk)
    assert shown(due["messages"][-1])[-1] == ("tool-scan", "input-available", None)
    assert (done["status"], shown(done["messages"][-1])[-1]) == ("ready", ("text", "Seen."))
    assert (heard(up)[2], done["posts"]) == (("tool", "A cat."), 3)


@each_sdk
def test_a_browser_tool_beside_a_call_for_staff_is_sent_once(play, up, sdk):
    up.script(calls("locate", "refund"))
    (report,) = play(["send", "Both"], sdk=sdk)
    assert (report["status"], report["posts"], report["ranInPage"]) == ("ready", 2, ["locate"])
