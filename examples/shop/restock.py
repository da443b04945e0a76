"""Runs on a schedule."""


def main() -> str:
    print("counting the shelves")
    return "restocked\n"
