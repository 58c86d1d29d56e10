"""What identifies a site's users stays at home, and an upstream sets nothing for that site."""

import re
from collections.abc import Collection
from functools import lru_cache

from lastword.net.downstream import ClientRequest
from lastword.net.headers import Headers

# What browsers, load balancers, CDNs and sign-in proxies add to a request.
_ABOUT_THE_USER = re.compile(
    rb"""(?: referer | via | (?:x-)?forwarded | cdn-loop | x-(?:csrf|xsrf)-?token
        | (?:x-)? (?:remote-|auth-|authenticated-)?
            (?:user(?:-?(?:id|name|info|email|roles?|groups))?|email)
        | x-(?:id|access)-token | x-credential-identifier | client-cert (?:-chain)?
        | cf-(?!aig-|access-client-).+
        | (?: remote | cloudfront | fastly | akamai | tailscale | ssl-client | oidc
            | ngrok-auth | x-openwebui-user )-.+
        | x-(?: forwarded | original | remote | envoy | auth-request | webauth | authentik
            | pomerium | vouch | consumer | jwt | ssl | arr | appengine | akamai | vercel-ip
            | amzn-oidc | amzn-mtls | goog-iap | goog-authenticated | ms-token )-.+
        | x-(?: ms-client-principal | client-cert | vercel-oidc ).*
        | (?:.*-)? (?: (?:real|client|connecting|connection|socket)-?ip
            | (?:forwarded|proxied)-for | user-(?:email|name) | jwt-assertion )
    )""",
    re.VERBOSE,
)
MAX_NAME_BYTES = 128  # that are looked at
_FROM_A_BROWSER = (b"sec-fetch-site", b"origin", b"referer")  # Node's fetch has sec-fetch-mode
_SIGN_IN_SCHEMES = (b"basic ", b"digest ", b"negotiate ", b"ntlm ")  # a browser adds these itself
# Or a page that an upstream serves would run as the site's own, and could read the sign-in.
SANDBOX = (b"content-security-policy", b"sandbox")
_COOKIE_SCOPE = (b"domain", b"path")


def is_browser(request: ClientRequest) -> bool:
    header = request.header
    return any(map(header, _FROM_A_BROWSER)) or header(b"user-agent").startswith(b"Mozilla/")


def without_user(headers: Headers, from_browser: bool, needed: Collection[bytes]) -> Headers:
    """`needed` are the names that an upstream asks for."""
    if from_browser:
        headers = [pair for pair in headers if pair[0] in needed or not _is_sites(*pair)]
    return [
        pair
        for pair in headers
        if not _is_about_the_user(pair[0][:MAX_NAME_BYTES]) or pair[0] in needed
    ]


def with_cookies_below(headers: Headers, path: bytes | None, is_tls: bool) -> Headers:
    """A reply's cookies go back to their upstream alone. With no `path`, none is set."""
    return [
        (name, _scoped(value, path, is_tls) if name == b"set-cookie" and path else value)
        for name, value in headers
        if path or name != b"set-cookie"
    ]


@lru_cache(maxsize=1024)  # the same few names come with every request
def _is_about_the_user(name: bytes) -> bool:
    return _ABOUT_THE_USER.fullmatch(name.replace(b"_", b"-")) is not None


def _is_sites(name: bytes, value: bytes) -> bool:
    is_sign_in = name == b"authorization" and value[:10].lower().startswith(_SIGN_IN_SCHEMES)
    return is_sign_in or name == b"cookie"


def _scoped(cookie: bytes, path: bytes, is_tls: bool) -> bytes:
    """Its domain is the provider's, and over plain HTTP a jar would keep a secure one back."""
    pair, *attributes = cookie.split(b";")
    dropped = _COOKIE_SCOPE if is_tls else (*_COOKIE_SCOPE, b"secure")
    kept = (a for a in attributes if a.partition(b"=")[0].strip().lower() not in dropped)
    return b";".join([pair, *kept, b" Path=" + path])
