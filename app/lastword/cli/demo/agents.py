"""The agents of the demo's chat page. The drill plays their model, so their verdicts are real."""

import json
from typing import Annotated

from pydantic import Field

from lastword_harness import ToolContext

# The drill calls an agent's first tool, with the schema's examples as the arguments.
OrderNumber = Annotated[int, Field(examples=[1042])]

SETTINGS = """\
[agents.default]
model = "openai/demo-chat"
tools = ["lastword.cli.demo.agents:lookup_order"]

[agents.needs-approval]
model = "anthropic/demo-chat"
tools = ["lastword.cli.demo.agents:refund_order"]
needs_approval = ["refund_order"]

[agents.surface]
model = "openai/demo-chat"
tools = ["lastword.cli.demo.agents:offer_delivery"]

[agents.token-limit]
model = "openai/fault-token-limit"

[agents.cut-stream]
model = "anthropic/fault-cut"
retries = 1
"""

CATALOG = "https://a2ui.org/specification/v0_9/catalogs/basic/catalog.json"
DAYS = [{"label": day, "value": day} for day in ("Thursday", "Friday", "Saturday")]
TITLE = {"call": "formatString", "args": {"value": "Delivery of order ${/order}"}}
CHOICES = {name: {"path": f"/{name}"} for name in ("order", "day", "note")}
DELIVERY_FORM = [
    {"id": "root", "component": "Column", "children": ["title", "day", "note", "confirm"]},
    {"id": "title", "component": "Text", "variant": "h3", "text": TITLE},
    {
        "id": "day",
        "component": "ChoicePicker",
        "label": "Day",
        "displayStyle": "chips",
        "options": DAYS,
        "value": CHOICES["day"],
    },
    {"id": "note", "component": "TextField", "label": "For the driver", "value": CHOICES["note"]},
    {
        "id": "confirm",
        "component": "Button",
        "variant": "primary",
        "child": "label",
        "action": {"event": {"name": "confirm", "context": CHOICES}},
    },
    {"id": "label", "component": "Text", "text": "Confirm"},
]


def lookup_order(order: OrderNumber) -> dict[str, object]:
    """Find out where an order is."""
    return {"order": order, "status": "shipped", "arrives": "Thursday"}


def offer_delivery(order: OrderNumber, context: ToolContext) -> str:
    """Show a form in which the user chooses a day of delivery."""
    operations: dict[str, dict[str, object]] = {
        "createSurface": {"catalogId": CATALOG},
        "updateComponents": {"components": DELIVERY_FORM},
        "updateDataModel": {"value": {"order": order, "day": ["Thursday"], "note": ""}},
    }
    for name, fields in operations.items():
        line = {"version": "v0.9", name: {"surfaceId": "delivery", **fields}}
        context.surface("delivery", json.dumps(line))
    return "The form is shown."


def refund_order(order: OrderNumber) -> str:
    """Pay an order's price back."""
    return f"Order {order} is refunded, in make-believe."
