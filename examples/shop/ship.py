"""The background job. Fissile calls it again if it fails."""

import json

from function import Request


def main(request: Request) -> str:
    order = json.loads(request.body)
    print(f"shipping {order['item']} to {order['customer']}")
    return "shipped\n"
