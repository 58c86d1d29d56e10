"""The agents of the demo's chat page. The drill plays their model, so their verdicts are real."""

from typing import Annotated

from pydantic import Field

# The drill calls an agent's first tool, with the schema's examples as the arguments.
OrderNumber = Annotated[int, Field(examples=[1042])]

SETTINGS = """\
[agents.default]
model = "openai/demo-chat"
tools = ["lastword.demo.agents:lookup_order"]

[agents.needs-approval]
model = "anthropic/demo-chat"
tools = ["lastword.demo.agents:refund_order"]
needs_approval = ["refund_order"]

[agents.token-limit]
model = "openai/fault-token-limit"

[agents.cut-stream]
model = "anthropic/fault-cut"
retries = 1
"""


def lookup_order(order: OrderNumber) -> dict[str, object]:
    """Find out where an order is."""
    return {"order": order, "status": "shipped", "arrives": "Thursday"}


def refund_order(order: OrderNumber) -> str:
    """Pay an order's price back."""
    return f"Order {order} is refunded, in make-believe."
