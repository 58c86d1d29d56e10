"""Runs a target under atheris: `python -m tests.fuzz TARGET SECONDS [libFuzzer flags]`."""

import importlib
import sys
import tempfile
from pathlib import Path

import atheris

REPLIES = ["lastword_auditor", "lastword_harness.models", "lastword.net.transport"]
# Each with the modules whose coverage guides it.
TARGETS = {
    **dict.fromkeys(("framing", "dialects", "events", "replies"), REPLIES),
    "compressed": ["lastword.net.compression", "lastword.net.bodies", "lastword.upstream.tap"],
    "relay": ["lastword", "lastword_auditor"],
    "serving": ["lastword.net.server", "lastword.net.asgi", "uvicorn.protocols"],
    "tool_schemas": ["lastword_harness", "lastword.chat", "jsonschema", "referencing"],
}

if len(sys.argv) < 3 or sys.argv[1] not in TARGETS or not sys.argv[2].isdigit():
    sys.exit(f"usage: python -m tests.fuzz {'|'.join(TARGETS)} SECONDS [libFuzzer flags]")
program, name, seconds, *flags = sys.argv

with atheris.instrument_imports(include=TARGETS[name]):
    target = importlib.import_module(f"tests.fuzz.{name}")
    from tests.fuzz.inputs import MAX_INPUT_BYTES

folder = Path(tempfile.gettempdir(), "lastword-fuzz", name)
corpus, words = folder / "corpus", folder / "words"
corpus.mkdir(parents=True, exist_ok=True)
for index, seed in enumerate(target.seeds(recorded=True)):
    (corpus / f"seed-{index}").write_bytes(seed)
escaped = ("".join(f"\\x{byte:02x}" for byte in word) for word in target.WORDS)
words.write_text("".join(f'"{word}"\n' for word in escaped))

settings = [f"-max_total_time={seconds}", f"-max_len={MAX_INPUT_BYTES}", "-timeout=10"]
settings += [f"-dict={words}", f"-artifact_prefix={folder}/"]
mutator = {"custom_mutator": target.mutate} if hasattr(target, "mutate") else {}
atheris.Setup([program, str(corpus), *settings, *flags], target.check, **mutator)
atheris.Fuzz()
