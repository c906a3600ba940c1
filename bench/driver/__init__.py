"""The driver behind bench/compare. It needs only the standard library."""

import sys


class BenchError(Exception):
    """A failure whose message is for the user."""


def notice(message: str) -> None:
    print(f"compare: {message}", file=sys.stderr, flush=True)
