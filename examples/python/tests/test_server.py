"""Drives the environment over HTTP on loopback."""

import contextlib
import io
import json
import sys
import tempfile
import threading
import unittest
from collections.abc import Iterable
from http.client import HTTPConnection
from pathlib import Path
from typing import TextIO, cast

from request_log import TaggedStream
from server import Server

ECHO = "def main(request): return request.body"


class ServerTest(unittest.TestCase):
    def setUp(self) -> None:
        stack = contextlib.ExitStack()
        self.addCleanup(stack.close)
        self.log = io.StringIO()
        stack.enter_context(contextlib.redirect_stderr(cast(TextIO, TaggedStream(self.log))))
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        server = stack.enter_context(Server(("127.0.0.1", 0)))
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        stack.callback(server.shutdown)
        stack.callback(sys.modules.pop, "main", None)
        self.client = HTTPConnection("127.0.0.1", server.server_port, timeout=10)
        stack.callback(self.client.close)

    def post(
        self, path: str, body: bytes | Iterable[bytes] = b"", headers: dict[str, str] | None = None
    ) -> tuple[int, bytes]:
        self.client.request("POST", path, body, headers or {})
        response = self.client.getresponse()
        return response.status, response.read()

    def load_path(self, path: Path, entry_point: str) -> tuple[int, bytes]:
        order = {"filepath": str(path), "functionName": entry_point}
        return self.post("/v2/specialize", json.dumps(order).encode())

    def load(self, source: str, entry_point: str = "") -> tuple[int, bytes]:
        (self.folder / "code").write_text(source)
        return self.load_path(self.folder / "code", entry_point)

    def test_a_single_file_ignores_the_module_of_its_entry_point(self) -> None:
        self.assertEqual(self.load("def hi(): return 'hi'", "any.hi"), (200, b""))
        self.assertEqual(self.post("/"), (200, b"hi"))

    def test_a_folder_is_loaded_by_dotted_entry_point(self) -> None:
        (self.folder / "shop").mkdir()
        (self.folder / "shop/cart.py").write_text("def add(r): return r.query, 201")
        self.assertEqual(self.load_path(self.folder, "shop.cart.add"), (200, b""))
        self.assertEqual(self.post("/?a=b"), (201, b'{"a": "b"}'))

    def test_a_failed_load_names_its_cause_and_can_be_repeated(self) -> None:
        status, cause = self.load("def other(): pass")
        self.assertEqual(status, 500)
        self.assertIn(b"no function named 'main'", cause)
        self.assertEqual(self.post("/"), (500, b"no function is loaded\n"))
        self.assertEqual(self.load(ECHO), (200, b""))

    def test_a_second_load_is_refused(self) -> None:
        self.load(ECHO)
        self.assertEqual(self.load(ECHO), (400, b"a function is already loaded\n"))

    def test_chunked_and_sized_bodies_share_one_connection(self) -> None:
        self.load(ECHO)
        connection = self.client.sock
        self.assertEqual(self.post("/", iter([b"ab", b"c" * 20])), (200, b"ab" + b"c" * 20))
        self.assertEqual(self.post("/", b"sized"), (200, b"sized"))
        self.assertIs(self.client.sock, connection)

    def test_a_bad_body_length_is_refused(self) -> None:
        self.load(ECHO)
        self.assertEqual(self.post("/", headers={"Content-Length": "-1"})[0], 400)
        self.assertEqual(self.post("/", headers={"Content-Length": str(1 << 40)})[0], 413)

    def test_a_failing_function_fails_only_that_call(self) -> None:
        self.load("def main(request): return str(1 // int(request.body))")
        self.assertEqual(self.post("/", b"0")[0], 500)
        self.assertEqual(self.post("/", b"1"), (200, b"1"))

    def test_a_header_is_read_as_utf8_if_it_is_that(self) -> None:
        self.load("def main(request): return request.headers['x-fission-params-id']")
        for text, encoding in [("café à Å", "utf-8"), ("voilà", "utf-8"), ("café", "latin-1")]:
            headers = {"X-Fission-Params-Id": text.encode(encoding).decode("latin-1")}
            self.assertEqual(self.post("/", headers=headers), (200, text.encode()))

    def test_each_line_of_a_call_has_the_id_of_its_request(self) -> None:
        self.load(
            "import sys\n"
            "def main(request):\n"
            "    print('a', 'b\\nc', end=request.body.decode(), file=sys.stderr)\n"
            "    return str(1 // (1 - len(request.body)))"
        )
        self.post("/", b"", {"X-Fission-Request-Id": "one"})
        self.assertEqual(self.log.getvalue(), "[one] a b\n[one] c\n")
        self.post("/", b"\n", {"X-Fission-Request-Id": "two"})
        lines = self.log.getvalue().splitlines()[2:]
        self.assertTrue(all(line.startswith("[two] ") for line in lines), lines)
        self.assertIn("ZeroDivisionError", lines[-1])
