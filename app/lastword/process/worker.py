"""What a process that serves begins with, alone or as one of several."""

import logging
from typing import TYPE_CHECKING

from starlette.types import ASGIApp

from lastword.settings import Settings

if TYPE_CHECKING:
    from lastword.process.reload import Reread


def build_app(settings: Settings, reread: "Reread") -> ASGIApp:
    from lastword.process.application import create_app

    logging.captureWarnings(True)
    return create_app(settings, reread)
