import asyncio
import threading

import pytest

from lastword_harness import Agent, HarnessError, Workflow, WorkflowResult, WorkflowStep
from lastword_harness.events import Step, Text
from lastword_harness.testing import ScriptedModel


def never():
    raise AssertionError("this step must not run")


async def refuse(anything):
    return False


async def test_steps_run_in_order_until_one_is_accepted():
    seen = []
    steps = [
        WorkflowStep(lambda context: context.input + 1, name="cache", until=refuse),
        WorkflowStep(never, when=refuse),
        WorkflowStep(lambda context: context.previous * 10, when=lambda context: context.input),
        WorkflowStep(never),
    ]
    result = await Workflow("find", steps).run(1, on_event=seen.append)
    assert result == WorkflowResult(20, "step-3", True)
    assert seen == [
        Step("find", "cache", {"accepted": False}),
        Step("find", "step-3", {"accepted": True}),
    ]


@pytest.mark.parametrize(
    ("steps", "result"),
    [
        ([WorkflowStep(never, when=refuse)], None),
        ([WorkflowStep(lambda: 1, until=refuse), WorkflowStep(lambda: 2, until=refuse)], 2),
        ([WorkflowStep(lambda: 1, until=refuse, terminal=True), WorkflowStep(never)], 1),
    ],
)
async def test_with_no_step_accepted_the_last_result_is_kept(steps, result):
    assert await Workflow("find", steps).run() == WorkflowResult(result, None, False)


async def test_a_step_can_use_the_agent_and_pass_on_its_events():
    seen = []

    async def answer(context):
        agent = context.agent
        async for event in agent.send(agent.create_session(), context.input):
            context.emit(event)
        return context.session_id, context.data

    agent = Agent(ScriptedModel("Hi there."), workflows=[Workflow("w", [WorkflowStep(answer)])])
    session = agent.create_session()
    done = await agent.run_workflow(session, "w", "Hello.", on_event=seen.append, context=7)
    assert done.result == (session["id"], 7)
    assert [event.text for event in seen if isinstance(event, Text)] == ["Hi", " there."]
    assert [event.type for event in seen[-2:]] == ["done", "step"]


async def test_a_sync_steps_events_reach_an_async_listener_while_it_runs():
    seen, heard = [], threading.Event()

    def work(context):
        context.emit(Text("a"))
        assert heard.wait(30)
        context.emit(Text("b"))

    async def listen(event):
        await asyncio.sleep(0)
        seen.append(event)
        heard.set()

    await Workflow("w", [WorkflowStep(work)]).run(on_event=listen)
    assert seen == [Text("a"), Text("b"), Step("w", "step-1", {"accepted": True})]


@pytest.mark.parametrize("on_event", [None, print])
async def test_a_steps_exception_is_raised_as_it_is(on_event):
    with pytest.raises(ZeroDivisionError):
        await Workflow("w", [WorkflowStep(lambda: 1 / 0), WorkflowStep(never)]).run(
            on_event=on_event
        )


async def test_a_listener_that_fails_cancels_the_step():
    ended = []

    async def work(context):
        context.emit(Text("a"))
        try:
            await asyncio.Event().wait()
        finally:
            ended.append(True)

    with pytest.raises(ZeroDivisionError):
        await Workflow("w", [WorkflowStep(work)]).run(on_event=lambda event: 1 / 0)
    assert ended == [True]


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: Workflow("w", []), "one or more"),
        (lambda: Workflow("w", [never]), "WorkflowSteps"),
        (lambda: Workflow("w", [WorkflowStep(never, name="a")] * 2), "two steps are called 'a'"),
        (lambda: WorkflowStep(None), "run"),
        (lambda: WorkflowStep(never, until=True), "until"),
    ],
)
def test_a_bad_workflow_is_refused(make, words):
    with pytest.raises(HarnessError, match=words):
        make()
