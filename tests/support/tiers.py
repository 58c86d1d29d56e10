"""A pytest plugin for the two tiers. A test that is marked `slow` runs only on request."""

import gc
import os
from pathlib import Path

import pytest

from tests.support import programs

LEFT_OUT = pytest.StashKey[int]()
MAX_WORKERS = 8


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="also run the tests that are marked slow")


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: takes long, or needs a program other than Python")
    programs.in_quick_tier = True  # for collection: no module may need a program to be imported


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The SDKs and the tests stay to the end, so the collector need never walk them."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_collection_modifyitems(config, items):
    if config.getoption("all") or "slow" in config.getoption("markexpr"):
        return
    start = config.invocation_params.dir
    named = {Path(start, argument.partition("::")[0]).resolve() for argument in config.args}
    kept, left_out = [], []
    for item in items:
        is_wanted = not item.get_closest_marker("slow") or item.path.resolve() in named
        (kept if is_wanted else left_out).append(item)
    items[:] = kept
    config.hook.pytest_deselected(items=left_out)
    config.stash[LEFT_OUT] = len(left_out)
    if hasattr(config, "workeroutput"):  # under xdist, only the workers collect
        config.workeroutput["left_out"] = len(left_out)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    programs.in_quick_tier = not item.get_closest_marker("slow")


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node):
    if count := getattr(node, "workeroutput", {}).get("left_out"):
        node.config.stash[LEFT_OUT] = count


def pytest_terminal_summary(terminalreporter, config):
    if count := config.stash.get(LEFT_OUT, 0):
        terminalreporter.line(f"Slow tests left out: {count}. Add --all, or name their files.")


@pytest.hookimpl(optionalhook=True, tryfirst=True)
def pytest_xdist_auto_num_workers():
    """Two for each core, because a test often waits for a server."""
    has_affinity = hasattr(os, "sched_getaffinity")
    cores = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    return min(2 * cores, MAX_WORKERS)
