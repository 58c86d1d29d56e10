"""A codec for each kind of chat client. To add one, write its file and list it here."""

from collections.abc import Mapping, Sequence
from typing import Any

from lastword_harness.frontends.ag_ui.request import AgUiRequest, AssistantUiOnAgUi
from lastword_harness.frontends.ai_sdk.request import AiSdkRequest, AssistantUiOnAiSdk
from lastword_harness.frontends.base import ChatRequest
from lastword_harness.frontends.native import NativeRequest

# In the order in which they must be asked to recognise a body.
PROTOCOLS: tuple[type[ChatRequest], ...] = (AgUiRequest, AiSdkRequest, NativeRequest)
# Nothing in a body tells these from their protocols' other clients. Only their path does.
ASSISTANT_UI: tuple[type[ChatRequest], ...] = (AssistantUiOnAgUi, AssistantUiOnAiSdk)
FRONTENDS = {kind.frontend: kind for kind in (*PROTOCOLS, *ASSISTANT_UI)}


def frontend_of(
    body: Mapping[str, Any], among: Sequence[type[ChatRequest]] = PROTOCOLS
) -> type[ChatRequest] | None:
    return next((kind for kind in among if kind.recognises(body)), None)
