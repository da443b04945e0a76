"""Reads an HTTP/1.1 request body, which the standard library leaves to its caller."""

import re
from email.message import Message
from io import BufferedIOBase

MAX_BYTES = 64 << 20
MAX_LINE = 8192
MAX_TRAILERS = 100


class BodyError(Exception):
    def __init__(self, status: int, cause: str) -> None:
        super().__init__(cause)
        self.status = status


def read_body(headers: Message, stream: BufferedIOBase) -> bytes:
    encoding = headers.get("Transfer-Encoding")
    if encoding is not None:
        if encoding.strip().lower() != "chunked":
            raise BodyError(501, "the only supported Transfer-Encoding is chunked")
        return read_chunks(stream)
    length = headers.get("Content-Length", "0").strip()
    if not re.fullmatch(r"[0-9]{1,19}", length):
        raise BodyError(400, "Content-Length is not a number")
    return read_exactly(stream, int(length), MAX_BYTES)


def read_chunks(stream: BufferedIOBase) -> bytes:
    body = bytearray()
    while size := read_chunk_size(stream):
        body += read_exactly(stream, size, MAX_BYTES - len(body))
        if stream.read(2) != b"\r\n":
            raise BodyError(400, "a chunk is longer than its size")
    for _ in range(MAX_TRAILERS):
        if not stream.readline(MAX_LINE).strip():
            return bytes(body)
    raise BodyError(400, "too many trailers")


def read_chunk_size(stream: BufferedIOBase) -> int:
    line = re.fullmatch(rb"([0-9a-fA-F]{1,16})[ \t]*(;.*)?\r\n", stream.readline(MAX_LINE))
    if line is None:
        raise BodyError(400, "a chunk's size is not a hexadecimal number")
    return int(line[1], 16)


def read_exactly(stream: BufferedIOBase, size: int, room: int) -> bytes:
    if size > room:
        raise BodyError(413, f"the body is larger than {MAX_BYTES} bytes")
    data = stream.read(size)
    if len(data) < size:
        raise BodyError(400, "the body ended early")
    return data
