"""boto3's client for Bedrock, cut off from this machine's credentials and metadata service."""

import threading

import boto3
from botocore.config import Config

import tests.conftest  # noqa: F401  (it switches those off, for `AnthropicBedrock` too)

REGION, ACCESS_KEY, SECRET_KEY = "us-east-1", "AKIDEXAMPLE", "unused"

_SESSION = boto3.Session(ACCESS_KEY, SECRET_KEY, region_name=REGION)
_SESSION_LOCK = threading.Lock()


def bedrock_client(call):
    config = Config(
        read_timeout=call.timeout or 60,
        proxies={},
        retries=None if call.sdk_retries else {"total_max_attempts": 1},
    )
    with _SESSION_LOCK:
        client = _SESSION.client("bedrock-runtime", endpoint_url=call.url, config=config)

    def before_send(request, **_):
        request.headers.update(call.headers)

    client.meta.events.register("before-send", before_send)
    return client
