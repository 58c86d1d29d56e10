"""Every client against every fault, directly and in each mode."""

from contextlib import contextmanager
from itertools import product

from tests.matrix.calls import CLIENTS, Call, make_all, wishes
from tests.support.service import Service

COMMON_FAULTS = ("cut", "cut-mid-event", "reset", "error-event")
OTHER_FAULTS = ("quiet-error", "bad-arguments", "stall")
FAULTS = COMMON_FAULTS + OTHER_FAULTS
PROTECTED = ("guard", "hold")
ROUTES = ("direct", *PROTECTED)
STALL_DEADLINE = 1
STALL_PATIENCE = 3  # of a client that has nobody to end a stall for it


@contextmanager
def serving(drill, upstreams):
    """A Lastword in which each name is the drill, under the settings given for it."""
    config = "".join(
        f'[upstreams.{name}]\nbase_url = "{drill.url}"\n'
        + "".join(f"{key} = {value!r}\n" for key, value in settings.items())
        for name, settings in upstreams.items()
    )
    with Service(upstream=drill.url, config=config) as service:
        yield service


def serving_modes(drill):
    # Only stalls meet the short deadline, so that a busy machine can't change another cell.
    hasty = {f"{mode}-hasty": {"mode": mode, "idle_timeout": STALL_DEADLINE} for mode in PROTECTED}
    return serving(drill, {mode: {"mode": mode} for mode in ("observe", *PROTECTED)} | hasty)


def measure(drill, service, faults=FAULTS, routes=ROUTES, streamed=True):
    """What was seen, by (client, fault, route)."""

    def call(client, fault, route):
        headers, stalls = wishes(fault=fault), fault == "stall"
        if route != "direct":
            upstream = f"{route}-hasty" if stalls else route
            return Call(client, f"{service.url}/{upstream}", headers, streamed)
        patience = {"patience": STALL_PATIENCE} if stalls else {}
        return Call(client, drill.url, headers, streamed, **patience)

    return make_all({cell: call(*cell) for cell in product(CLIENTS, faults, routes)})
