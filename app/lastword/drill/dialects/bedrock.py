"""What Bedrock's endpoints share: the model in the path, errors, and the binary event stream."""

import struct
import zlib
from urllib.parse import quote

from lastword.drill.dialects.base import OVERLOADED, DrillDialect, Json, encode

EXCEPTIONS = {
    400: "ValidationException",
    429: "ThrottlingException",
    500: "InternalServerException",
    503: "ServiceUnavailableException",
}
STRING_HEADER = 7
# Two lengths and two checksums.
FRAME_OVERHEAD = 16


def _frame(message_type: str, name: str, payload: Json) -> bytes:
    fields = {
        f":{message_type}-type": name,
        ":content-type": "application/json",
        ":message-type": message_type,
    }
    headers = b"".join(_header(key.encode(), value.encode()) for key, value in fields.items())
    content = headers + encode(payload)
    lengths = struct.pack(">II", FRAME_OVERHEAD + len(content), len(headers))
    return _with_checksum(_with_checksum(lengths) + content)


def _header(name: bytes, value: bytes) -> bytes:
    return bytes([len(name)]) + name + struct.pack(">BH", STRING_HEADER, len(value)) + value


def _with_checksum(data: bytes) -> bytes:
    return data + struct.pack(">I", zlib.crc32(data))


def event_frame(name: str, payload: Json) -> bytes:
    # Bedrock adds `p` to hide an event's length.
    return _frame("event", name, payload | {"p": "abcd"})


def model_in(path: str) -> str:
    """It may be an ARN, which has slashes."""
    return path.partition("/model/")[2].rpartition("/")[0]


def model_path(model: str, action: str) -> str:
    return f"/model/{quote(model, safe='')}/{action}"


class DrillBedrock(DrillDialect):
    overload_status = 503
    stream_type = "application/vnd.amazon.eventstream"
    # Bedrock has no ping, but its SDKs skip an event that they don't know.
    ping = event_frame("ping", {})

    @staticmethod
    def headers(request_id: str, status: int) -> dict[str, str]:
        error = {"x-amzn-errortype": EXCEPTIONS[status]} if status in EXCEPTIONS else {}
        return {"x-amzn-requestid": request_id} | error

    @staticmethod
    def error(status: int, message: str) -> Json:
        return {"message": message}

    def overload(self, index: int) -> bytes:
        return _frame("exception", "serviceUnavailableException", {"message": OVERLOADED})
