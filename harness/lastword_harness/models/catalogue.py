"""The providers and models that `genai-prices` lists. The list is never updated over the network.

Loading it takes 6 MB and a tenth of a second, so that waits for its first use, off the event loop.
"""

import re
import subprocess
import sys
from contextlib import suppress
from functools import cache
from importlib.util import cache_from_source, find_spec
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, Provider

COMPILE_SECONDS = 30


def provider_called(name: str) -> "Provider | None":
    name = "google" if name == "gemini" else name
    return next((each for each in listed_providers() if each.id == name), None)


def provider_at(url: str) -> "Provider | None":
    return next((each for each in listed_providers() if re.match(each.api_pattern, url)), None)


def listed_model(provider: "Provider", name: str) -> "ModelInfo | None":
    return provider.find_model(name.removeprefix("models/"), all_providers=listed_providers())


@cache
def listed_providers() -> "list[Provider]":
    _compile_elsewhere()
    from genai_prices.data import providers

    return providers


def _compile_elsewhere() -> None:
    """uv installs no bytecode, and compiling the list would hold the GIL for most of a second."""
    spec = find_spec("genai_prices.data")
    if spec and spec.origin and not Path(cache_from_source(spec.origin)).exists():
        command = [sys.executable, "-I", "-m", "py_compile", spec.origin]
        with suppress(OSError, subprocess.SubprocessError):
            subprocess.run(command, capture_output=True, timeout=COMPILE_SECONDS)
