"""Where a dialect's path goes below a base URL, which people give with or without a version."""

import re

from lastword_harness.models.codec import Codec, WireRequest

_VERSION = re.compile(r"/v\d[\w.]*(/|$)")


def path_below(base_path: str, codec: Codec, wire: WireRequest) -> str:
    return wire.path if _VERSION.search(base_path) else f"/{codec.version}{wire.path}"
