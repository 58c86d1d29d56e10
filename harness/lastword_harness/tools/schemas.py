"""Checks a JSON Schema, or a value against one. Neither has a bound on its time.

So this file is also a program, which `checker` runs. It imports nothing of ours, to start quickly.
"""

import faulthandler
import json
import signal
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import islice
from typing import Any

import jsonschema
from jsonschema.protocols import Validator
from referencing import Registry

MAX_PROBLEMS = 5
MAX_PROBLEM_LENGTH = 300
MAX_PROCESS_BYTES = 400 << 20
OVERRAN = 1 if sys.platform == "win32" else -signal.SIGALRM  # a return code


def schema_problems(schema: Mapping[str, Any]) -> list[str]:
    try:
        with _no_panic():
            _kind(schema).check_schema(dict(schema))
    except jsonschema.SchemaError as error:
        return [shortened(f"input_schema{error.json_path[1:]}: {error.message}")]
    except Exception as error:  # such as a `pattern` that overflows, or a `$schema` that is no URL
        return [shortened(f"input_schema can't be checked: {_described(error)}")]
    return []


def input_problems(schema: Mapping[str, Any], given: Any) -> list[str]:
    validator = _kind(schema)(dict(schema), registry=Registry())  # so a `$ref` is never fetched
    with _no_panic():
        errors = list(islice(validator.iter_errors(given), MAX_PROBLEMS))
    return [shortened(f"{error.json_path}: {error.message}") for error in errors]


def answer(name: str, arguments: list[Any]) -> list[str] | str:
    """The problems that the check of this name finds, or why it gave no answer."""
    checks: list[Callable[..., list[str]]] = [schema_problems, input_problems]
    try:
        return {check.__name__: check for check in checks}[name](*arguments)
    except Exception as error:
        return shortened(_described(error))


def shortened(problem: str) -> str:
    """The middle goes: a problem begins with where it is, and ends with the rule."""
    half = MAX_PROBLEM_LENGTH // 2
    return problem if len(problem) <= 2 * half else f"{problem[: half - 1]}…{problem[-half:]}"


@contextmanager
def _no_panic() -> Iterator[None]:
    """If the stack runs out inside `referencing`'s Rust, what it raises is no `Exception`."""
    try:
        yield
    except BaseException as error:
        if type(error).__name__ == "PanicException":  # it can't be imported
            raise RecursionError("maximum recursion depth exceeded") from error
        raise


def _described(error: Exception) -> str:
    return f"{type(error).__name__}: {error}".removesuffix(": ")


def _kind(schema: Mapping[str, Any]) -> type[Validator]:
    if not isinstance(schema.get("$schema"), str):
        return jsonschema.Draft202012Validator
    return jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)


def _end_after(seconds: float) -> None:
    """With `OVERRAN`, whoever holds the GIL. 0 calls it off."""
    if sys.platform != "win32":  # faulthandler can crash, as it reads a stack that is changing
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.setitimer(signal.ITIMER_REAL, seconds)
    elif seconds:
        faulthandler.dump_traceback_later(seconds, exit=True)
    else:
        faulthandler.cancel_dump_traceback_later()


def _serve() -> None:
    """A line in and a line out. A check that overruns ends the process, even an orphaned one."""
    if sys.platform != "win32":
        import resource

        with suppress(ValueError, OSError):  # the limit is lower already
            resource.setrlimit(resource.RLIMIT_DATA, (MAX_PROCESS_BYTES, MAX_PROCESS_BYTES))
    print(flush=True)  # ready
    for line in sys.stdin.buffer:
        name, seconds, arguments = json.loads(line)
        _end_after(seconds)
        found = answer(name, arguments)
        _end_after(0)
        print(json.dumps(found), flush=True)


if __name__ == "__main__":
    _serve()
