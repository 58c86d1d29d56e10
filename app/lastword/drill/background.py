"""Generations that were asked for with `background`, which a client can get again at a cursor."""

from copy import copy
from dataclasses import replace
from urllib.parse import parse_qsl

from lastword.drill.dialects.base import DrillDialect
from lastword.drill.faults import CONNECTION_FAULTS, Fault
from lastword.drill.orders import READERS, BadRequest, Order

MAX_KEPT = 250
MAX_REQUEST_BYTES = 2**20  # what is kept can hold the request's tools


class Generations:
    def __init__(self) -> None:
        self._kept: dict[str, tuple[DrillDialect, Order]] = {}

    def keep(self, call: DrillDialect, order: Order) -> None:
        if len(call.request.body) > MAX_REQUEST_BYTES:
            raise BadRequest(f"a request with background is limited to {MAX_REQUEST_BYTES} bytes")
        fault = Fault.NONE if order.fault in CONNECTION_FAULTS else order.fault
        self._kept.pop(call.id, None)
        self._kept[call.id] = call, replace(order, fault=fault)
        if len(self._kept) > MAX_KEPT:
            del self._kept[next(iter(self._kept))]

    def at(self, path: str) -> tuple[DrillDialect, Order] | None:
        return self._kept.get(path.rpartition("_")[2])


def resume(call: DrillDialect, kept: Order, query: str, now: Order) -> tuple[DrillDialect, Order]:
    """The same answer, which only a fault of the new connection can break anew."""
    parameters, call = dict(parse_qsl(query)), copy(call)
    call.streamed = parameters.get("stream") == "true"
    if call.cursor in parameters:
        kept = replace(kept, start=READERS["after"](parameters[call.cursor]) + 1)
    if kept.fault is Fault.NONE and now.fault in CONNECTION_FAULTS:
        kept = replace(kept, fault=now.fault, after=now.after, share=now.share)
    return call, kept
