"""Loads a user's function, calls it, and turns its result into a response."""

import importlib
import importlib.machinery
import importlib.util
import inspect
import json
import sys
from collections.abc import Callable
from dataclasses import dataclass
from email.message import Message
from pathlib import Path
from types import ModuleType

TEXT = "text/plain; charset=utf-8"


@dataclass(frozen=True)
class Request:
    """What a function gets if it takes an argument."""

    method: str
    path: str
    query: dict[str, str]
    headers: Message
    body: bytes

    def json(self) -> object:
        return json.loads(self.body)


@dataclass(frozen=True)
class Response:
    status: int
    body: bytes = b""
    content_type: str = TEXT


Function = Callable[[Request], Response]


def load(code: Path, entry_point: str) -> Function:
    """Load `module.function` from a folder, or `function` from a file. Both default to `main`."""
    module_name, _, name = (entry_point or "main").rpartition(".")
    if code.is_dir():
        sys.path.insert(0, str(code))
        module = importlib.import_module(module_name or "main")
    else:
        module = import_file(code)
    target = getattr(module, name, None)
    if not callable(target):
        raise LookupError(f"{module.__file__} has no function named {name!r}")
    if inspect.signature(target).parameters:
        return lambda request: to_response(target(request))
    return lambda _: to_response(target())


def import_file(path: Path) -> ModuleType:
    # The file has no extension, so Python cannot pick a loader by itself.
    loader = importlib.machinery.SourceFileLoader("main", str(path))
    spec = importlib.machinery.ModuleSpec(loader.name, loader, origin=loader.path)
    spec.has_location = True
    module = importlib.util.module_from_spec(spec)
    sys.modules[loader.name] = module
    loader.exec_module(module)
    return module


def to_response(result: object) -> Response:
    body, status = result if isinstance(result, tuple) and len(result) == 2 else (result, 200)
    if not isinstance(status, int) or not 200 <= status <= 599:
        raise ValueError(f"the status must be a number from 200 to 599, not {status!r}")
    match body:
        case None:
            return Response(status)
        case str():
            return Response(status, body.encode())
        case bytes():
            return Response(status, body, "application/octet-stream")
        case dict() | list():
            return Response(status, json.dumps(body).encode(), "application/json")
    raise TypeError(f"a function returns str, bytes, dict, list or None, not {type(body).__name__}")
