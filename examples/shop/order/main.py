"""Takes an order from a caller with a key, and leaves the shipping to a background job."""

from typing import Any

import jobs


def main(request: Any) -> tuple[dict[str, str], int]:
    try:
        item = request.json()["item"]
    except (ValueError, KeyError, TypeError):
        return {"error": 'Send JSON such as {"item": "tea"}.'}, 400
    order = {"item": item, "customer": request.headers["X-Fissile-Principal"]}
    return {"job": jobs.start("ship", order)}, 202
