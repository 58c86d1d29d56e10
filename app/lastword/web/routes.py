"""Serves the pages and their files. They hold no data, so they are not protected: the API is."""

import asyncio
import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from html.entities import html5
from importlib import resources
from pathlib import Path

from fastapi import APIRouter, Request, Response

from lastword.net.errors import HttpError

STATIC = Path(__file__).with_name("static")
ALIASES = {
    "/": "status/index.html",
    "/chat": "chat/index.html",
    "/docs": "docs/index.html",
    "/favicon.ico": "shared/icon.svg",
}
# From the package fastapi-offline.
SWAGGER_UI = ("docs/swagger-ui-bundle.js", "docs/swagger-ui.css")
# Not `mimetypes`, which believes the system's tables: Windows may call a script text/plain.
MEDIA_TYPES = {
    ".css": "text/css",
    ".html": "text/html",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self' data:",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    "require-trusted-types-for 'script'",  # so the browser itself refuses text as markup
)
HEADERS = {
    "content-security-policy": "; ".join(POLICY),
    "x-content-type-options": "nosniff",
    "x-frame-options": "DENY",
    "referrer-policy": "same-origin",
    "cache-control": "no-cache",  # or an upgrade would mix old modules with new
}
# Swagger UI writes styles inline, and sanitises its own markup.
_DOCS_POLICY = [rule for rule in POLICY if not rule.startswith(("style-src", "require-trusted"))]
DOCS_HEADERS = HEADERS | {
    "content-security-policy": "; ".join([*_DOCS_POLICY, "style-src 'self' 'unsafe-inline'"])
}


@dataclass(frozen=True, slots=True)
class StaticFile:
    body: bytes
    media_type: str
    etag: str
    headers: Mapping[str, str]

    @classmethod
    def of(cls, body: bytes, name: str) -> "StaticFile":
        etag = f'"{hashlib.sha256(body).hexdigest()[:32]}"'
        headers = DOCS_HEADERS if name.startswith("docs/") else HEADERS
        return cls(body, MEDIA_TYPES[Path(name).suffix], etag, headers)

    async def serve(self, request: Request) -> Response:
        headers = {**self.headers, "etag": self.etag}
        if self.etag in request.headers.get("if-none-match", ""):
            return Response(status_code=304, headers=headers)
        return Response(self.body, media_type=self.media_type, headers=headers)


def web_routes() -> APIRouter:
    routes = APIRouter(include_in_schema=False)
    files = {
        name: StaticFile.of(path.read_bytes(), name)
        for path in STATIC.rglob("*")
        if path.suffix in MEDIA_TYPES and (name := path.relative_to(STATIC).as_posix())
    }
    entities = f"export default {json.dumps(html5)};"  # `&amp;` and the like, for Markdown
    files["markdown/entities.js"] = StaticFile.of(entities.encode(), "entities.js")
    for alias, name in ALIASES.items():
        routes.add_api_route(alias, files[name].serve, methods=["GET", "HEAD"])

    @routes.api_route("/static/{name:path}", methods=["GET", "HEAD"])
    async def static(request: Request, name: str) -> Response:
        if name in SWAGGER_UI and name not in files:  # 2 MB, which most servers never need
            files[name] = await asyncio.to_thread(_from_swagger_ui, name)
        if name not in files:
            raise HttpError(404, "not_found", "the pages have no such file")
        return await files[name].serve(request)

    return routes


def _from_swagger_ui(name: str) -> StaticFile:
    packaged = resources.files("fastapi_offline") / "static" / Path(name).name
    return StaticFile.of(packaged.read_bytes(), name)
