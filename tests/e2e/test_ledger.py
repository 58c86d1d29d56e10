"""Whatever users do, in whatever order and protocol, exactly what was approved is paid, once."""

import random
from contextlib import ExitStack
from functools import partial
from itertools import islice

import pytest

from tests.e2e.bank import Bank, calls_in, decide, queue, teller, users
from tests.support.postgres import DATABASES
from tests.support.service import eventually

pytestmark = pytest.mark.slow
STEPS = 90
PROTOCOLS = ("events", "ai-sdk", "ag-ui")
ORDERS = ("pay {}", "refund {}", "billing pay {}", "billing refund {}", "consult {}", "Hello")
MOVES = {
    "send": 7, "edit": 2, "regenerate": 2, "workflow": 2, "as_model": 1,
    "approve": 5, "deny": 2, "staff_approves": 6, "staff_denies": 1, "approve_again": 2,
    "restart": 1,
}  # fmt: skip


class Play:
    def __init__(self, bank, seed):
        self.bank, self.chance, self.stack = bank, random.Random(seed), ExitStack()
        self.approved = {}  # cents, by reference
        self.interrupted = set()  # of those, the ones whose turn was stopped or killed
        self.given = []  # every approval so far, to be sent again
        self.start()

    def start(self):
        self.service = self.stack.enter_context(self.bank.serve()).service
        user = self.stack.enter_context(users(self.service))
        self.customer, self.staff = user("customer"), user("staff", role="staff")

    def restart(self):
        self.stack.close()
        self.start()

    def session(self):
        def at_rest():
            if (reply := self.customer.get("/api/sessions/s")).status_code == 404:
                return {"messages": []}
            return not reply.json()["running"] and reply.json()

        return eventually(at_rest)

    def order(self):
        count = self.chance.choice((1, 1, 2, 3))
        made = (
            self.chance.choice(ORDERS).format(self.chance.randrange(1, 99)) for _ in range(count)
        )
        return "; ".join(made)

    def post(self, protocol, body):
        """Whether it was accepted, and whether its turn was then stopped or killed."""
        how = self.chance.choices(("listen", "leave", "stop", "kill"), (24, 4, 4, 1))[0]
        if how == "leave" and protocol != "events" and self.chance.random() < 0.8:
            how = "reload"  # or the test would mostly wait for the page to come back
        with self.customer.stream("POST", f"/api/chat/{protocol}?agent=bank", json=body) as reply:
            if reply.status_code != 200:
                assert reply.status_code in (403, 409), reply.read()
                return False, False
            lines = reply.iter_lines()
            list(lines if how == "listen" else islice(lines, self.chance.randrange(24)))
            if how == "stop":
                self.customer.stop("s")
            elif how == "kill":
                self.service.process.kill()
        if how == "kill":
            self.restart()
        elif how == "reload":
            self.customer.get("/api/chat/s/stream")
        return True, how in ("stop", "kill")

    def say(self, id, text):
        match protocol := self.chance.choice(PROTOCOLS):
            case "events":
                edit = {"replaces": id} if id in self.asked() else {}
                body = {"sessionId": "s", "message": text, "messageId": id, **edit}
            case "ai-sdk":
                parts = [{"type": "text", "text": text}]
                body = {"id": "s", "message": {"id": id, "role": "user", "parts": parts}}
            case "ag-ui":
                said = {"id": id, "role": "user", "content": text}
                body = {"threadId": "s", "runId": "run", "messages": [said]}
        self.post(protocol, body)

    def asked(self):
        return {m["id"]: m["content"] for m in self.session()["messages"] if "id" in m}

    def send(self):
        self.say(f"m{self.chance.getrandbits(64)}", self.order())

    def edit(self):
        if asked := list(self.asked()):
            self.say(self.chance.choice(asked[-3:]), self.order())

    def regenerate(self):
        if asked := list(self.asked().items()):
            self.say(*asked[-1])

    def workflow(self):
        name = self.chance.choice(("by_name", "by_context", "twice_in_a_thread"))
        given = [self.order(), self.order()] if "twice" in name else self.order()
        self.post("events", {"sessionId": "s", "workflow": name, "input": given})

    def as_model(self):
        body = {"model": "bank", "messages": [{"role": "user", "content": self.order()}]}
        self.customer.post("/api/openai/v1/chat/completions", json=body).raise_for_status()

    def answer(self, call, approved):
        id = call["id"]
        match protocol := self.chance.choice(PROTOCOLS):
            case "events":
                body = {"sessionId": "s", "approval": {"id": id, "approved": approved}}
            case "ai-sdk":
                part = {"type": "tool-x", "toolCallId": id, "state": "approval-responded"}
                parts = [part | {"approval": {"approved": approved}}]
                body = {"id": "s", "message": {"id": "r", "role": "assistant", "parts": parts}}
            case "ag-ui":
                entry = {"interruptId": id, "status": "resolved", "payload": {"approved": approved}}
                body = {"threadId": "s", "runId": "run", "resume": [entry]}
        return self.post(protocol, body)

    def undecided(self):
        session = self.session()
        rounds = [*session.get("deferred", ()), *filter(None, [session.get("pending")])]
        ids = {id for round in rounds for id, said in round["approvals"].items() if said is None}
        return [call for call in calls_in(session) if call["id"] in ids]

    def approve(self, approved=True):
        if calls := self.undecided():
            call = self.chance.choice(calls)
            accepted, interrupted = self.answer(call, approved)
            assert accepted == (call["name"] == "pay" or not approved)  # a refund is for staff
            if accepted and approved:
                self.approved[ref := call["input"]["ref"]] = call["input"]["cents"]
                self.interrupted |= {ref} if interrupted else set()
                self.given.append(partial(self.answer_again, call))

    def answer_again(self, call):
        if call["id"] not in [other["id"] for other in self.undecided()]:  # it may never have come
            assert not self.answer(call, True)[0]

    def deny(self):
        self.approve(False)

    def staff_approves(self, approved=True):
        if waiting := queue(self.staff, self.customer):
            approval = self.chance.choice(waiting)
            given = approval["input"] | {"cents": self.chance.randrange(100, 200)}
            corrected = {"input": given} if approved and self.chance.random() < 0.4 else {}
            decide(self.staff, approval, approved=approved, **corrected).raise_for_status()
            if approved:
                self.approved[given["ref"]] = corrected.get("input", approval["input"])["cents"]
                self.given.append(partial(self.decide_again, approval))

    def decide_again(self, approval):
        assert decide(self.staff, approval).status_code == 404

    def staff_denies(self):
        self.staff_approves(False)

    def approve_again(self):
        if self.given:
            self.chance.choice(self.given)()

    def check(self):
        session, ledger = self.session(), self.bank.ledger()
        calls = [call for call in calls_in(session) if call["name"] in ("pay", "refund")]
        shown = {call["input"]["ref"]: call for call in calls}
        assert len(shown) == len(calls)
        paid = dict(ledger)
        assert len(paid) == len(ledger)
        assert paid.items() <= self.approved.items()
        assert self.approved.keys() - self.interrupted <= paid.keys()
        for ref, cents in paid.items():
            allowed = ("done", "unknown") if ref in self.interrupted else ("done",)
            assert (shown[ref]["input"]["cents"], shown[ref]["status"] in allowed) == (cents, True)
        assert {ref for ref, call in shown.items() if call.get("status") == "done"} <= paid.keys()
        reserved = {call["input"]["ref"] for call in self.undecided() if call["name"] == "refund"}
        assert {a["input"]["ref"] for a in queue(self.staff, self.customer)} == reserved


@pytest.mark.parametrize("database", DATABASES)
@pytest.mark.parametrize("seed", range(2))
def test_the_ledger_has_what_was_approved_and_the_session_shows_it(
    seed, database, request, tmp_path, up
):
    url = database == "postgresql" and request.getfixturevalue("postgres").new_database()
    up.script(partial(teller, pause=0.005))
    play = Play(Bank(tmp_path, up, "turn_lease = 2", url), f"{database} {seed}")
    with play.stack:
        for move in play.chance.choices(list(MOVES), list(MOVES.values()), k=STEPS):
            getattr(play, move)()
            play.check()
    assert len(play.bank.ledger()) >= 5
