"""Text files as people save them."""

import codecs


def to_utf8(data: bytes) -> bytes:
    """Undo what Windows editors and PowerShell's `>` do: a BOM, or UTF-16 with or without one."""
    if data.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        encoding = "utf-32"
    elif data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    elif data[1:4:2] == b"\0\0":
        encoding = "utf-16-le"
    elif data[0:4:2] == b"\0\0":
        encoding = "utf-16-be"
    else:
        return data.removeprefix(codecs.BOM_UTF8)
    return data.decode(encoding, errors="replace").encode()
