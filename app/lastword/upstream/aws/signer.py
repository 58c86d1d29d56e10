"""AWS Signature Version 4, for one upstream."""

import asyncio
import hashlib
import re
from urllib.parse import parse_qsl

import httpx
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest

from lastword.net.headers import Headers
from lastword.upstream.aws.credentials import Credentials
from lastword.upstream.aws.failures import SigningError

# A signature names the service. These have it in their hosts, private endpoints' too.
_SERVICE = re.compile(r"(?:^|\.)(bedrock-mantle|aws-external-anthropic)[.-]")
MAX_INLINE_HASH_BYTES = 256 << 10  # under a millisecond's work


class Signer:
    def __init__(self, url: httpx.URL, region: str, timeout: float) -> None:
        self._scheme, self._host = url.scheme, url.netloc.decode()
        self._service = found[1] if (found := _SERVICE.search(url.host)) else "bedrock"
        self._region = region
        self._timeout = timeout
        self._credentials = Credentials(timeout)

    async def sign(self, method: str, target: bytes, body: bytes) -> Headers:
        """The headers to add. `target` is the path and query as sent. Raises `SigningError`."""
        signed = {"host": self._host, "x-amz-content-sha256": await self._digest(body)}
        path, _, query = target.decode("latin-1").partition("?")
        # botocore would take a query in the URL for canonical already.
        parameters = parse_qsl(query, keep_blank_values=True)
        url = f"{self._scheme}://{self._host}{path}"
        request = AWSRequest(method, url, signed, params=parameters)
        SigV4Auth(await self._credentials.get(), self._service, self._region).add_auth(request)
        del request.headers["host"]
        added: list[tuple[str, str]] = request.headers.items()
        if not all(value.isascii() and value.isprintable() for _, value in added):
            raise SigningError("its AWS credentials hold a line break or another odd character")
        return [(name.lower().encode(), value.encode()) for name, value in added]

    async def _digest(self, body: bytes) -> str:
        if len(body) <= MAX_INLINE_HASH_BYTES:
            return hashlib.sha256(body).hexdigest()
        try:
            async with asyncio.timeout(self._timeout):
                return (await asyncio.to_thread(hashlib.sha256, body)).hexdigest()
        except TimeoutError:
            raise SigningError("hashing the body took longer than connect_timeout") from None
