"""The background job. Fissile calls it again if it fails."""

from typing import Any


def main(request: Any) -> str:
    order = request.json()
    print(f"shipping {order['item']} to {order['customer']}")
    return "shipped\n"
