"""Ask for a typed result. The model's first one has a bad date, and is sent back."""

from dataclasses import dataclass
from datetime import date

from lastword_harness import Agent
from lastword_harness.testing import Say, ScriptedModel


@dataclass
class Trip:
    city: str
    day: date


model = ScriptedModel(
    Say(calls=[("final_result", {"city": "Oslo", "day": "New Year's Day"})]),
    Say(calls=[("final_result", {"city": "Oslo", "day": "2030-01-01"})]),
)
result = Agent(model).ask_sync("Oslo, on New Year's Day 2030, please.", output=Trip)
print(result.output)
