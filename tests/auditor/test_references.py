import json

import pytest

from lastword_auditor.references import MAX_REFERENCES, references_in, referents_in

SEALED = "gAAAAB" + "x" * 2000
FILE = "https://generativelanguage.googleapis.com/v1beta/files/f1"


def written(value):
    return [
        json.dumps(value, **form).encode() for form in ({"indent": 2}, {"separators": (",", ":")})
    ]


@pytest.mark.parametrize(
    ("part", "name"),
    [
        ({"previous_response_id": "resp_1"}, "resp_1"),
        ({"previous_interaction_id": "v1_a"}, "v1_a"),
        ({"type": "reasoning", "encrypted_content": SEALED}, SEALED[:96]),
        ({"type": "reasoning", "id": "rs_1", "summary": []}, "rs_1"),
        ({"type": "item_reference", "id": "anything"}, "anything"),
        ({"id": "anything", "type": "item_reference"}, "anything"),
        ({"type": "input_file", "file_id": "file-1"}, "file-1"),
        ({"source": {"type": "file", "file_id": "file_1"}}, "file_1"),
        ({"role": "assistant", "audio": {"id": "audio_1"}}, "audio_1"),
        ({"fallback_credit_token": "t1"}, "t1"),
        ({"continuationToken": "Y2s="}, "Y2s="),
        ({"fileData": {"fileUri": FILE}}, FILE),
        ({"id": "msg_1"}, "msg_1"),
        ({"container": {"type": "auto", "file_ids": ["file-1"]}}, "file-1"),
    ],
)
def test_what_only_one_account_can_read(part, name):
    for body in written({"input": [part]}):
        assert references_in(body) == {name.encode()}


@pytest.mark.parametrize(
    "part",
    [
        {"previous_response_id": None},
        {"encrypted_content": ""},
        {"id": "msg_1", "role": "assistant", "content": "Hi"},
        {"content": json.dumps({"previous_response_id": "resp_1", "file_id": "file-1"})},
        {"type": "tool_use", "id": "toolu_1", "input": {"file_id": "17", "container": "web"}},
        {"properties": {"file_id": {"type": "string"}}},
        {"fileData": {"fileUri": "https://example.com/a.pdf"}},
        {"type": "thinking", "signature": SEALED},
    ],
)
def test_what_any_account_can_read(part):
    assert [references_in(body) for body in written({"input": [part]})] == [set(), set()]


def test_a_reference_is_found_wherever_the_steps_fall():
    part = b'","encrypted_content":"%b"}' % SEALED.encode()
    for before in range(2**18 - 130, 2**18 + 5):
        assert references_in(b'{"a":"'.ljust(before, b"a") + part) == {SEALED[:96].encode()}


def test_a_reply_gives_what_the_next_request_names():
    item = {"id": "rs_1", "type": "reasoning", "encrypted_content": SEALED}
    reply, _ = written({"id": "resp_1", "output": [item]})
    _, request = written({"previous_response_id": "resp_1", "input": [item]})
    assert referents_in(reply) == references_in(request) != set()


def test_their_number_is_bounded():
    _, body = written([{"file_id": f"file-{n}"} for n in range(3 * MAX_REFERENCES)])
    assert len(references_in(body)) == MAX_REFERENCES
