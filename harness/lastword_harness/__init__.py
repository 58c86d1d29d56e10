"""An agent harness whose tool loop never acts on a broken stream."""

from lastword_harness import events
from lastword_harness.agent import Agent
from lastword_harness.content.files import File
from lastword_harness.context.prompt import Layer, Resource
from lastword_harness.context.trimming import trim_oldest
from lastword_harness.errors import HarnessError, ToolError
from lastword_harness.limits import Limits
from lastword_harness.models.base import Failure, Model, ModelOptions, ModelRequest, OnDelta, Reply
from lastword_harness.models.http import HttpModel
from lastword_harness.models.profile import Profile
from lastword_harness.run.turn import Result, Turn, TurnError
from lastword_harness.run.workflow import Workflow, WorkflowContext, WorkflowResult, WorkflowStep
from lastword_harness.sessions.client_messages import frame_client_message, should_run_turn
from lastword_harness.sessions.reducer import reduce, reduce_all
from lastword_harness.sessions.session import Session, create_session, load_session
from lastword_harness.tools.base import Tool, ToolContext, TurnContext
from lastword_harness.tools.endpoints import http_tool
from lastword_harness.tools.functions import tool
from lastword_harness.tools.integrations import Integration, Integrations
from lastword_harness.tools.mcp import McpServer

__all__ = [
    "Agent",
    "Failure",
    "File",
    "HarnessError",
    "HttpModel",
    "Integration",
    "Integrations",
    "Layer",
    "Limits",
    "McpServer",
    "Model",
    "ModelOptions",
    "ModelRequest",
    "OnDelta",
    "Profile",
    "Reply",
    "Resource",
    "Result",
    "Session",
    "Tool",
    "ToolContext",
    "ToolError",
    "Turn",
    "TurnContext",
    "TurnError",
    "Workflow",
    "WorkflowContext",
    "WorkflowResult",
    "WorkflowStep",
    "create_session",
    "events",
    "frame_client_message",
    "http_tool",
    "load_session",
    "reduce",
    "reduce_all",
    "should_run_turn",
    "tool",
    "trim_oldest",
]
