"""A codec for each kind of chat client. To add one, write its file and list it here."""

from lastword_harness.frontends.base import ChatRequest
from lastword_harness.frontends.native import NativeRequest

# In the order in which they must be asked to recognise a body.
FRONTENDS: dict[str, type[ChatRequest]] = {kind.frontend: kind for kind in (NativeRequest,)}
