"""The payloads of our own close frames. OpenAI's SDK ends its loop in silence on 1000 or 1001."""

from websockets.frames import OK_CLOSE_CODES, Close, CloseCode

MAX_REASON_BYTES = 123


def own_close(code: CloseCode, words: str) -> bytes:
    reason = f"Lastword: {words}".encode(errors="replace")[:MAX_REASON_BYTES]
    return Close(code, reason.decode(errors="ignore")).serialize()


def tells_of_failure(payload: bytes | None) -> bool:
    return bool(payload and int.from_bytes(payload[:2]) not in OK_CLOSE_CODES)


RESTARTING = own_close(CloseCode.SERVICE_RESTART, "this instance is shutting down")
