"""Try the cheap way first, and ask the model only if that finds nothing."""

import asyncio

from lastword_harness import Agent, Workflow, WorkflowContext, WorkflowStep
from lastword_harness.testing import ScriptedModel

FAQ = {"When are you open?": "From nine to five."}


def look_up(context: WorkflowContext) -> str | None:
    return FAQ.get(context.input)


async def ask_model(context: WorkflowContext) -> str:
    return (await context.agent.ask(context.input)).text


steps = [WorkflowStep(look_up, name="faq", until=bool), WorkflowStep(ask_model, name="model")]
agent = Agent(ScriptedModel("Yes, we do."), workflows=[Workflow("answer", steps)])


async def main() -> None:
    for question in ("When are you open?", "Do you ship to Oslo?"):
        answer = await agent.run_workflow(agent.create_session(), "answer", question)
        print(f"{answer.step}: {answer.result}")


if __name__ == "__main__":
    asyncio.run(main())
