"""Whether the standard `OTEL_*` variables ask for traces that Lastword can send.

A platform may set them for every process, so what can't be done is a warning, and no mistake.
"""

from collections.abc import Mapping
from importlib.util import find_spec

_PROTOCOL = "http/protobuf"


def wants_traces(environ: Mapping[str, str]) -> bool:
    return _is_asked(environ) and not trace_warnings(environ)


def trace_warnings(environ: Mapping[str, str]) -> list[str]:
    if not _is_asked(environ):
        return []
    if _exporters(environ) not in ([], ["otlp"]):
        why = "OTEL_TRACES_EXPORTER can only be otlp or none"
    elif _otlp(environ, "PROTOCOL") not in ("", _PROTOCOL):
        why = f"OTEL_EXPORTER_OTLP_PROTOCOL can only be {_PROTOCOL}"
    elif not (_otlp(environ, "ENDPOINT") or "http://").startswith(("http://", "https://")):
        why = "OTEL_EXPORTER_OTLP_ENDPOINT must begin with http:// or https://"
    elif not _is_installed():
        why = "install Lastword with its extra, lastword[otel]"
    else:
        return []
    return [f"no traces are sent: {why}"]


def _is_asked(environ: Mapping[str, str]) -> bool:
    exporters = _exporters(environ)
    is_off = _value(environ, "OTEL_SDK_DISABLED") == "true" or exporters == ["none"]
    return not is_off and bool(exporters or _otlp(environ, "ENDPOINT"))


def _is_installed() -> bool:
    try:
        return find_spec("opentelemetry.exporter.otlp.proto.http") is not None
    except ImportError:
        return False


def _exporters(environ: Mapping[str, str]) -> list[str]:
    return _value(environ, "OTEL_TRACES_EXPORTER").replace(",", " ").split()


def _otlp(environ: Mapping[str, str], name: str) -> str:
    for_traces = _value(environ, f"OTEL_EXPORTER_OTLP_TRACES_{name}")
    return for_traces or _value(environ, f"OTEL_EXPORTER_OTLP_{name}")


def _value(environ: Mapping[str, str], name: str) -> str:
    return environ.get(name, "").strip().lower()
