"""Starts background jobs through the tenant API."""

import json
import os
import urllib.request


def start(function: str, arguments: object) -> str:
    """Queue a call of another function, and return its id."""
    request = urllib.request.Request(
        f"{os.environ['FISSILE_URL']}/functions/{function}",
        data=json.dumps(arguments).encode(),
        headers={"Content-Type": "application/json", "X-Fission-Invoke-Mode": "async"},
    )
    with urllib.request.urlopen(request, timeout=10) as answer:
        return str(json.load(answer)["invocationId"])
