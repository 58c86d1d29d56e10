"""The name of the service in a signature follows from the host. Nothing is sent."""

import httpx
import pytest

from lastword.upstream.aws.signer import Signer


@pytest.mark.parametrize(
    ("host", "service"),
    [
        ("bedrock-runtime.us-east-1.amazonaws.com", "bedrock"),
        ("bedrock-mantle.us-east-1.api.aws", "bedrock-mantle"),
        ("vpce-0a1b.bedrock-mantle.us-east-1.vpce.amazonaws.com", "bedrock-mantle"),
        ("aws-external-anthropic.us-east-1.api.aws", "aws-external-anthropic"),
        ("127.0.0.1", "bedrock"),
    ],
)
async def test_the_signing_name(host, service, monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "id")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "secret")
    signer = Signer(httpx.URL(f"https://{host}"), "us-east-1", timeout=60)
    added = dict(await signer.sign("POST", b"/v1/messages", b"{}"))
    assert f"/us-east-1/{service}/aws4_request,".encode() in added[b"authorization"]
