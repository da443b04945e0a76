"""The public list of prices."""

import os

PRICES = {"tea": 4, "coffee": 5}


def main() -> dict[str, str]:
    currency = os.environ.get("CURRENCY", "EUR")
    return {item: f"{price} {currency}" for item, price in PRICES.items()}
