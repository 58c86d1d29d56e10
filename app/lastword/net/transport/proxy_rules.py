"""Which proxy the environment names for a URL: httpx's rules, and networks in NO_PROXY too."""

import contextlib
import importlib.util
import ipaddress
import os
import ssl
from urllib.request import getproxies

import httpx


def proxy_for(url: httpx.URL, ssl_context: ssl.SSLContext) -> httpx.Proxy | None:
    settings = getproxies()
    key = url.scheme if settings.get(url.scheme) else "all"
    exemptions = settings.get("no", "").lower().split(",")
    if not settings.get(key) or any(_exempts(rule.strip(), url) for rule in exemptions):
        return None
    variable = f"{key}_proxy" if os.getenv(f"{key}_proxy") else f"{key.upper()}_PROXY"
    proxy = _parse(settings[key])
    if proxy is None:  # the value is not quoted, because it may hold a password
        raise ValueError(
            f"{variable} is not a usable proxy: expected http://[user:password@]host[:port] "
            "or the same with https://, with special characters percent-encoded"
        )
    if proxy.url.scheme.startswith("socks") and importlib.util.find_spec("socksio") is None:
        raise ValueError(f"{variable} names a SOCKS proxy, which needs `pip install socksio`")
    if proxy.url.scheme == "https":
        proxy.ssl_context = ssl_context
    return proxy


def _parse(value: str) -> httpx.Proxy | None:
    try:
        proxy = httpx.Proxy(value if "://" in value else f"http://{value}")
        url = proxy.url
        # An @ that is left over shows that part of a password was read as the host.
        usable = url.host and (url.port or 0) in range(65536) and "@" not in str(url)
    except (ValueError, httpx.InvalidURL):
        return None
    return proxy if usable else None


def _exempts(rule: str, url: httpx.URL) -> bool:
    if rule == "*":
        return True
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(url.host) in ipaddress.ip_network(rule, strict=False)
    if "://" not in rule:
        if not rule or "/" in rule:
            return False
        rule = f"all://{rule}" if rule == "localhost" or rule[0] in "*[" else f"all://*{rule}"
    try:
        pattern = httpx.URL(rule)
    except httpx.InvalidURL:
        return False
    port = url.port or (443 if url.scheme == "https" else 80)
    return (
        pattern.scheme in ("all", url.scheme)
        and pattern.port in (None, port)
        and _host_matches(pattern.host, url.host)
    )


def _host_matches(pattern: str, host: str) -> bool:
    """`*.a.com` matches what is under a.com, and `*a.com` matches a.com as well."""
    if pattern in ("", "*", host):
        return True
    if pattern.startswith("*."):
        return host.endswith(pattern[1:])
    return pattern.startswith("*") and f".{host}".endswith(f".{pattern[1:]}")
