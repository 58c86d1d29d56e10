"""The routes for Prometheus and for health checks."""

from fastapi import APIRouter, Request, Response

from lastword.api.context import config_of
from lastword.api.errors import errors
from lastword.net.asgi import request_of
from lastword.records.metrics.registry import CONTENT_TYPE
from lastword.runtime.service import Service

_EXPOSITION = {"content": {"text/plain": {"schema": {"type": "string"}}}}
_SHUTTING_DOWN = {"description": "It is shutting down.", "model": dict[str, str]}


def operations_routes(service: Service) -> APIRouter:
    routes = APIRouter(tags=["operations"])

    @routes.get("/metrics", response_class=Response, responses=errors() | {200: _EXPOSITION})
    def prometheus_metrics(request: Request) -> Response:  # not async: a long one takes a thread
        """The metrics, in Prometheus's format. Once access is configured, they need a token."""
        config_of(request).access.check_metrics(request_of(request.scope))
        return Response(service.metrics.exposition(), media_type=CONTENT_TYPE)

    @routes.head("/healthz", include_in_schema=False)
    @routes.get("/healthz")
    async def liveness() -> dict[str, str]:
        """The process is serving."""
        return {"status": "ok"}

    @routes.head("/readyz", include_in_schema=False)
    @routes.get("/readyz", responses={503: _SHUTTING_DOWN})
    async def readiness(response: Response) -> dict[str, str]:
        """It takes new requests. No upstream is asked: their failures are for the metrics."""
        if service.shutdown.is_ready:
            return {"status": "ok"}
        response.status_code = 503
        return {"status": "shutting down"}

    return routes
