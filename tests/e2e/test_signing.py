"""boto3 and AnthropicBedrock, through Lastword, at a Bedrock that checks every signature."""

import json
from contextlib import ExitStack, closing
from urllib.parse import quote

import boto3
import pytest
from anthropic import AnthropicBedrock, PermissionDeniedError
from botocore.config import Config
from botocore.exceptions import ClientError

from tests.auditor.formats import BEDROCK_CLAUDE, CONVERSE, aws_chunk, line
from tests.e2e.conftest import ANSWER, JSON, SHORT, question, reply_on, wire
from tests.support.aws_credentials import CredentialProcess
from tests.support.service import Service, eventually
from tests.support.sigv4 import checked, secret_of, session_token_of, signer_of
from tests.support.upstream import Reply

TOKEN = "a/token+with/20240101/odd=characters"
SERVER, CLIENT = "ASIASERVER", "ASIACLIENT"
SERVERS_KEY = {
    "AWS_ACCESS_KEY_ID": SERVER,
    "AWS_SECRET_ACCESS_KEY": secret_of(SERVER),
    "AWS_SESSION_TOKEN": session_token_of(SERVER),
}
MODEL = "us.anthropic.claude-haiku-4-5-20251001-v1:0"
ARN = "arn:aws:bedrock:us-east-1:123456789012:application-inference-profile/abc123"
LENDS = f'lend_key = true\nmodels = ["{MODEL}", "arn:*", "meta.*"]'
SIGNS = f'aws_region = "us-east-1"\n{LENDS}'
PATHS = 'paths = { "/model/*/invoke" = "openai-chat", "/run/" = "openai-chat" }'
RETRIES = 'mode = "hold"\nretries = 1\nretry_backoff = 0.01'
EVENTS = {"content-type": CONVERSE.media_type}
STREAM, CLAUDES_STREAM = (Reply([f.body()], headers=EVENTS) for f in (CONVERSE, BEDROCK_CLAUDE))
WHOLE = Reply([line(CONVERSE.whole())], headers=JSON)
DOWN = Reply([b'{"message": "It is down."}'], 503, JSON)
QUESTION = {"max_tokens": 100, "messages": [{"role": "user", "content": "Hé"}]}


def tables(url, **upstreams):
    table = '[upstreams.{}]\nbase_url = "{}"\npublic = true\n{}\n'  # as AWS's own address is
    return "".join(table.format(name, url, rest) for name, rest in upstreams.items())


@pytest.fixture(scope="module")
def service(provider):
    config = f'access_tokens = ["{TOKEN}"]\nmodel = "private/{MODEL}"\n' + tables(
        provider.url,
        bedrock=SIGNS,
        failing=f'{SIGNS}\n{RETRIES}\nfallbacks = ["private", "west/{ARN}"]',
        west=f'aws_region = "us-west-2"\n{LENDS}',
        private='aws_region = "us-east-1"',
        keyed=f'api_key_env = "BEDROCK_KEY"\n{LENDS}',
        mapped=f"{SIGNS}\n{PATHS}",
        plain="",
        spilling='fallbacks = ["bedrock"]',
    )
    config += tables(f"{provider.url}/a%20base", based=SIGNS)
    env = SERVERS_KEY | {"BEDROCK_KEY": "the-servers-key"}
    with Service(upstream=provider.url, config=config, env=env) as service:
        yield service


@pytest.fixture(scope="module")
def boto():
    session, once = boto3.Session(), Config(retries={"total_max_attempts": 1})
    with ExitStack() as clients:

        def boto(url, key_id=TOKEN):
            client = session.client(
                "bedrock-runtime",
                "us-east-1",
                endpoint_url=url,
                aws_access_key_id=key_id,
                aws_secret_access_key=secret_of(key_id),
                aws_session_token=session_token_of(key_id),
                config=once,
            )
            return clients.enter_context(closing(client))

        yield boto


def converse(client, model=MODEL, text="Hé"):
    messages = [{"role": "user", "content": [{"text": text}]}]
    return client.converse(modelId=model, messages=messages)["output"]


def refusal(ask, *arguments, **named):
    """The status, message and headers of the error that boto3 raises."""
    with pytest.raises(ClientError) as raised:
        ask(*arguments, **named)
    said, about = raised.value.response["Error"], raised.value.response["ResponseMetadata"]
    return about["HTTPStatusCode"], said["Message"], about["HTTPHeaders"]


def claude(url, model=MODEL, **key):
    with AnthropicBedrock(base_url=url, aws_region="us-east-1", max_retries=0, **key) as client:
        return [e.to_dict() for e in client.messages.create(model=model, stream=True, **QUESTION)]


def signing_as(key_id):
    return {
        "aws_access_key": key_id,
        "aws_secret_key": secret_of(key_id),
        "aws_session_token": session_token_of(key_id),
    }


def test_the_stand_in_refuses_what_was_changed_after_signing(up, boto):
    up.script(checked(WHOLE))
    converse(boto(up.url, CLIENT), ARN)
    [request] = up.requests
    assert checked(WHOLE, "us-west-2")(request).status == 403
    for part, changed in [("body", b"{}"), ("target", request.target.replace(b"%3A", b":"))]:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(request, part, changed)
            assert checked(WHOLE)(request).status == 403


@pytest.mark.parametrize(("upstream", "model"), [("bedrock", MODEL), ("based", ARN)])
def test_boto3_gets_what_it_gets_directly(service, up, boto, upstream, model):
    def ask(client):
        up.script(checked(WHOLE), checked(STREAM))
        return converse(client, model), list(client.converse_stream(modelId=model)["stream"])

    assert ask(boto(f"{service.url}/{upstream}")) == ask(boto(up.url, CLIENT))
    ours, _, direct, _ = up.requests
    assert (signer_of(ours), ours.json()) == (SERVER, direct.json())
    assert ours.target.removeprefix(b"/a%20base") == direct.target
    assert TOKEN not in str(ours.headers.raw) + service.stdout


@pytest.mark.parametrize("model", [MODEL, ARN])
@pytest.mark.parametrize(
    "key",
    [
        {"api_key": TOKEN},
        signing_as(TOKEN),
        signing_as(CLIENT) | {"default_headers": {"x-lastword-token": TOKEN}},
    ],
    ids=["as the API key", "as the access key", "in its own header"],
)
def test_anthropic_bedrock_gets_what_it_gets_directly(service, up, model, key):
    up.script(checked(CLAUDES_STREAM))
    got = claude(f"{service.url}/bedrock", model, **key)
    assert got == claude(up.url, model, **signing_as(CLIENT))
    assert got[-1]["type"] == "message_stop"
    sent = str(up.requests[0].headers.raw)
    assert (SERVER in sent, CLIENT in sent, TOKEN in sent) == (True, False, False)


def test_a_large_body_is_signed(service, up, boto):
    up.script(checked(WHOLE))
    assert converse(boto(f"{service.url}/bedrock"), text="é" * 1_000_000)


def test_a_query_is_signed(service, up, send):
    up.script(checked(Reply(ANSWER)))
    url = f"{service.url}/bedrock/openai/v1/chat/completions?api-version=2024:b"
    got = send("POST", url, json=question(MODEL), headers={"x-lastword-token": TOKEN})
    assert (got.status, b"?api-version=2024" in up.requests[0].target) == (200, True)


def test_another_vendors_model_is_signed_and_not_audited(service, up, boto):
    client, ask = boto(f"{service.url}/bedrock"), {"modelId": "meta.llama", "body": '{"prompt":""}'}
    said = {"generation": "Hi"}
    up.script(
        checked(Reply([line(said)], headers=JSON)),
        checked(Reply([aws_chunk(said)], headers=EVENTS)),
    )
    assert json.load(client.invoke_model(**ask)["body"]) == said
    reply = client.invoke_model_with_response_stream(**ask)
    assert [json.loads(event["chunk"]["bytes"]) for event in reply["body"]] == [said]
    stream_id = reply["ResponseMetadata"]["HTTPHeaders"]["x-lastword-stream-id"]
    assert service.record(stream_id)["outcome"] is None


def test_retries_and_a_fallback_that_lends_are_signed_for_their_own_region(service, up, boto):
    up.script(checked(DOWN), checked(DOWN), checked(WHOLE, "us-west-2"))
    assert converse(boto(f"{service.url}/failing"))
    paths = [f"/model/{quote(model, safe='')}/converse".encode() for model in (MODEL, MODEL, ARN)]
    assert [request.target for request in up.requests] == paths


@pytest.mark.parametrize(("token", "status"), [(TOKEN, 200), ("", 503)])
def test_a_fallback_signs_only_for_a_client_with_a_token(service, up, send, token, status):
    up.script(DOWN, checked(WHOLE))
    headers = {"authorization": "Bearer own", "x-lastword-token": token}
    got = send("POST", f"{service.url}/spilling/model/{MODEL}/converse", json={}, headers=headers)
    assert got.status == status


def test_an_agent_signs_with_a_key_that_is_not_lent(service, up, send):
    up.script(checked(Reply(ANSWER)))
    headers = {"x-lastword-token": TOKEN}
    got = send("POST", f"{service.url}/api/chat", json={"message": "Hi"}, headers=headers)
    assert (b"Hello" in got.body, signer_of(up.requests[0])) == (True, SERVER)


@pytest.mark.parametrize(
    ("upstream", "key_id", "model", "status", "words"),
    [
        ("bedrock", CLIENT, MODEL, 401, "needs an access token"),
        ("bedrock", TOKEN, "amazon.nova", 403, "not 'amazon.nova'"),
        pytest.param("bedrock", TOKEN, ARN + "x" * 200, 403, "under 200", id="a long name"),
        ("private", TOKEN, MODEL, 403, "set lend_key"),
    ],
)
def test_the_rules_for_lending_apply(service, up, boto, upstream, key_id, model, status, words):
    got, message, _ = refusal(converse, boto(f"{service.url}/{upstream}", key_id), model)
    assert (got, words in message, up.requests) == (status, True, [])


def test_a_mapped_path_is_signed_unless_it_could_name_another_model(service, up, send):
    up.script(checked(Reply(ANSWER)))
    how = {"json": {"model": MODEL, "stream": True}, "headers": {"x-lastword-token": TOKEN}}
    got = send("POST", f"{service.url}/mapped/model/amazon.nova/invoke", **how)
    assert (got.status, b"only a * in paths" in got.body, up.requests) == (403, True, [])
    assert send("POST", f"{service.url}/mapped/run", **how).status == 200


def test_only_generation_is_signed(service, up, boto, send):
    status, message, _ = refusal(boto(f"{service.url}/bedrock").list_async_invokes)
    assert (status, "only requests for generation" in message, up.requests) == (403, True, [])
    up.script(checked(WHOLE))
    headers = {"authorization": f"Bearer {TOKEN}"}
    assert send("GET", f"{service.url}/bedrock/async-invoke", headers=headers).status == 403
    assert "authorization" not in up.requests[0].headers


@pytest.mark.parametrize(
    "path",
    [
        "/model/arn%3Aa%2F..%2F..%2Fasync-invoke/converse",
        "/model/arn%3Aa%252F..%252Fb/converse",
        "/model/arn%3Aa%3Fb/converse",
        "/model/arn%3Aa%2Fconverse",
        "/model/meta.a%2Fb/converse",
        "/guardrail%2Fg/model/arn%3Aa/converse",
        "/model/arn%3Aa%2Fchat/completions",
    ],
)
def test_only_an_arn_may_hold_an_escaped_slash(service, up, path):
    body = json.dumps(question(MODEL)).encode()
    with (
        wire(service, f"POST /bedrock{path}", [f"x-lastword-token: {TOKEN}"], body) as sock,
        reply_on(sock) as reply,
    ):
        assert (reply.status in (400, 403), up.requests) == (True, [])


@pytest.mark.parametrize(
    ("upstream", "key", "sent"),
    [
        ("bedrock", {"api_key": "own"}, "Bearer own"),
        ("private", {"api_key": "own"}, "Bearer own"),
        ("keyed", signing_as(TOKEN), "Bearer the-servers-key"),
        ("plain", signing_as(TOKEN), None),
    ],
)
def test_what_goes_out_unsigned(service, up, upstream, key, sent):
    up.script(CLAUDES_STREAM)
    claude(f"{service.url}/{upstream}", **key)
    assert up.requests[0].headers.get("authorization") == sent


def test_a_refused_signature_gets_a_hint_and_one_for_the_upstream_passes(service, up, boto):
    up.script(checked(WHOLE))
    through = f"{service.url}/plain"
    client = boto(through, CLIENT)
    for _ in range(2):
        status, message, headers = refusal(converse, client)
        assert (status, message) == (403, "the signature does not match")
        assert "aws_region" in headers["x-lastword-hint"]
    assert eventually(lambda: service.stderr.count("plain: set its aws_region")) == 1

    client = boto(up.url, CLIENT)
    client.meta.events.register(
        "before-send",
        lambda request, **_: setattr(request, "url", request.url.replace(up.url, through)),
    )
    denied = Reply([b"{}"], 403, JSON | {"x-amzn-errortype": "AccessDeniedException"})
    up.script(checked(WHOLE), checked(denied))
    assert converse(client)
    headers = refusal(converse, client)[2]
    assert ("x-lastword-stream-id" in headers, "x-lastword-hint" in headers) == (True, False)


def test_with_no_credentials_the_fault_is_lastwords_and_a_fallback_serves(provider, up, boto):
    config = tables(provider.url, bedrock=SIGNS, rescued=f'{SIGNS}\nfallbacks = ["own"]', own="")
    with Service(upstream=provider.url, config=config) as service:
        status, message, headers = refusal(converse, boto(f"{service.url}/bedrock", CLIENT))
        assert (status, "found no AWS credentials" in message, up.requests) == (503, True, [])
        record = service.record(headers["x-lastword-stream-id"])
        assert (record["fault"], record["error_type"]) == ("lastword", "signing_failed")

        unaudited = boto(f"{service.url}/bedrock", CLIENT).invoke_model
        status, _, headers = refusal(unaudited, modelId="meta.llama", body="{}")
        assert (status, service.record(headers["x-lastword-stream-id"])["fault"]) == (
            503,
            "lastword",
        )
        up.script(WHOLE)
        assert converse(boto(f"{service.url}/rescued", CLIENT))

        foreign = {"default_headers": {"origin": "https://page.example"}}
        with pytest.raises(PermissionDeniedError, match="allowed_origins"):
            claude(f"{service.url}/bedrock", **signing_as(CLIENT), **foreign)


def test_credentials_are_refreshed_fail_hang_and_recover(provider, up, boto, send, tmp_path):
    process = CredentialProcess(tmp_path)
    hasty = f"{SIGNS}\nconnect_timeout = {SHORT}\nfirst_byte_timeout = {SHORT / 10}"
    config = tables(provider.url, bedrock=f"{SIGNS}\n{RETRIES}", hasty=hasty)
    with (
        ExitStack() as afterwards,
        Service(upstream=provider.url, config=config, env=process.env) as service,
    ):
        afterwards.callback(process.order)  # so the service has to stop with a load that hangs
        client = boto(f"{service.url}/bedrock", CLIENT)
        process.order(lifetime=60)
        up.script(checked(DOWN), checked(WHOLE))
        assert converse(client)
        assert len({signer_of(request) for request in up.requests}) == 2

        process.order(fails=True)
        status, message, _ = refusal(converse, client)
        assert (status, "see its log" in message, "vault" in message) == (503, True, False)
        eventually(lambda: "the vault is sealed" in service.stderr)
        process.order()
        url = f"{service.url}/bedrock/model/{MODEL}/converse"
        eventually(lambda: send("POST", url, json={}).status == 200)

        process.order(hangs=True)
        status, message, _ = refusal(converse, boto(f"{service.url}/hasty", CLIENT))
        assert (status, "longer than connect_timeout" in message) == (503, True)
