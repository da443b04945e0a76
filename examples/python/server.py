"""A small Python environment: loads one function when the fetcher asks, then serves it."""

import json
import os
import signal
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl

from body import BodyError, read_body
from function import Function, Request, Response, load
from request_log import TaggedStream, tagged

LOAD_PATHS = ("/specialize", "/v2/specialize")
V1_CODE = Path("/userfunc/user")
DRAIN_SECONDS = 20


class Server(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self, address: tuple[str, int]) -> None:
        super().__init__(address, Handler)
        self.function: Function | None = None
        self.loading = threading.Lock()
        self.calls = 0
        self.calls_changed = threading.Condition()

    def answer(self, request: Request, peer: str) -> Response:
        # Only the fetcher, in the same pod, may load code. To others these are ordinary paths.
        if peer == "127.0.0.1" and request.method == "POST" and request.path in LOAD_PATHS:
            return self.specialize(request)
        if self.function is None:
            if request.path == "/healthz":
                return Response(200)
            return Response(500, b"no function is loaded\n")
        try:
            return self.function(request)
        except (Exception, SystemExit):
            traceback.print_exc()
            return Response(500, b"the function failed; its pod's log has the cause\n")

    def specialize(self, request: Request) -> Response:
        with self.loading:
            if self.function is not None:
                return Response(400, b"a function is already loaded\n")
            try:
                if request.path == "/specialize":
                    self.function = load(V1_CODE, "")
                else:
                    order = json.loads(request.body)
                    self.function = load(Path(order["filepath"]), order.get("functionName") or "")
            except (Exception, SystemExit) as error:
                traceback.print_exc()
                cause = f"cannot load the function: {type(error).__name__}: {error}\n"
                return Response(500, cause.encode(errors="replace"))
        return Response(200)

    @contextmanager
    def call_in_flight(self) -> Iterator[None]:
        with self.calls_changed:
            self.calls += 1
        try:
            yield
        finally:
            with self.calls_changed:
                self.calls -= 1
                self.calls_changed.notify_all()

    def drain(self) -> None:
        with self.calls_changed:
            self.calls_changed.wait_for(lambda: self.calls == 0, DRAIN_SECONDS)


class Handler(BaseHTTPRequestHandler):
    server: Server
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    # Longer than a proxy keeps an idle connection, so that the proxy is the one to close it.
    timeout = 300

    def serve(self) -> None:
        with self.server.call_in_flight():
            try:
                body = read_body(self.headers, self.rfile)
            except BodyError as error:
                self.close_connection = True
                self.send(Response(error.status, f"{error}\n".encode()))
                return
            path, _, query = self.path.partition("?")
            arguments = dict(parse_qsl(query, keep_blank_values=True))
            request = Request(self.command, path, arguments, as_utf8(self.headers), body)
            with tagged(self.headers["X-Fission-Request-Id"]):
                response = self.server.answer(request, self.client_address[0])
            self.send(response)

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = do_OPTIONS = serve

    def send(self, response: Response) -> None:
        has_body = response.status not in (204, 304)
        self.send_response_only(response.status)
        if has_body:
            self.send_header("Content-Type", response.content_type)
            self.send_header("Content-Length", str(len(response.body)))
        if self.close_connection:
            self.send_header("Connection", "close")
        self.end_headers()
        if has_body and self.command != "HEAD":
            self.wfile.write(response.body)


def as_utf8(headers: Message) -> Message:
    """Python reads headers as Latin-1, but the router sends a path's variables as UTF-8."""
    decoded = Message()
    for name, value in headers.items():
        with suppress(UnicodeError):
            value = value.encode("latin-1").decode()
        decoded[name] = value
    return decoded


def main() -> None:
    sys.stdout, sys.stderr = TaggedStream(sys.stdout), TaggedStream(sys.stderr)
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    server = Server(("", 8888))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    stop.wait()
    server.shutdown()
    server.socket.close()
    server.drain()
    # Threads that the function started must not keep the pod alive.
    os._exit(0)


if __name__ == "__main__":
    main()
