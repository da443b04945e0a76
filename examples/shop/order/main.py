"""Takes an order from a caller with a key, and leaves the shipping to a background job."""

import json

import jobs

from function import Request


def main(request: Request) -> tuple[dict[str, str], int]:
    try:
        item = json.loads(request.body)["item"]
    except (ValueError, KeyError, TypeError):
        return {"error": 'Send JSON such as {"item": "tea"}.'}, 400
    order = {"item": item, "customer": request.headers["X-Fissile-Principal"]}
    return {"job": jobs.start("ship", order)}, 202
