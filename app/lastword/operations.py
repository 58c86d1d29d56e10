"""The routes for Prometheus and for health checks."""

from fastapi import APIRouter, Request, Response

from lastword.relay.exchange import Relay
from lastword.telemetry.metrics import CONTENT_TYPE, Metrics


def operations_routes(metrics: Metrics, relay: Relay) -> APIRouter:
    routes = APIRouter(tags=["operations"])

    @routes.get("/metrics", response_class=Response)
    def prometheus_metrics() -> Response:  # not async, so that a long scrape runs in a thread
        """The metrics, in Prometheus's text format."""
        return Response(metrics.exposition(), media_type=CONTENT_TYPE)

    @routes.get("/healthz")
    async def liveness() -> dict[str, str]:
        """The process is serving."""
        return {"status": "ok"}

    @routes.get("/readyz")
    async def readiness() -> dict[str, str]:
        """It takes new requests. No upstream is asked: their failures are for the metrics."""
        return {"status": "ok"}

    @routes.get("/", include_in_schema=False)
    async def directions(request: Request) -> dict[str, object]:
        upstreams = {name: f"{request.base_url}{name}" for name in relay.upstreams}
        return {"service": "lastword", "upstreams": upstreams}

    return routes
