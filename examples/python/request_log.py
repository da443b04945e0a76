"""Starts each line that a call prints with the id of its request."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TextIO

MAX_PENDING_CHARACTERS = 8192


@dataclass
class Call:
    request_id: str
    # Each stream's unfinished line. It is held back so that concurrent calls do not share a line.
    pending: dict[TextIO, str] = field(default_factory=dict)

    def write(self, stream: TextIO, text: str) -> None:
        *lines, rest = (self.pending.pop(stream, "") + text).split("\n")
        if len(rest) > MAX_PENDING_CHARACTERS:
            lines.append(rest)
        elif rest:
            self.pending[stream] = rest
        if lines:
            stream.write("".join(f"[{self.request_id}] {line}\n" for line in lines))


CALL: ContextVar[Call | None] = ContextVar("call", default=None)


class TaggedStream:
    """Stands in for `sys.stdout` or `sys.stderr`."""

    def __init__(self, stream: TextIO) -> None:
        self.stream = stream

    def write(self, text: str) -> int:
        call = CALL.get()
        if call is None:
            return self.stream.write(text)
        call.write(self.stream, text)
        return len(text)

    def __getattr__(self, name: str) -> object:
        return getattr(self.stream, name)


@contextmanager
def tagged(request_id: str | None) -> Iterator[None]:
    call = Call(request_id) if request_id else None
    token = CALL.set(call)
    try:
        yield
    finally:
        CALL.reset(token)
        if call is not None:
            for stream in list(call.pending):
                call.write(stream, "\n")
