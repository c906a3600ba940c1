"""What both peers are asked to do."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

BEAM = 4
NEW_TOKENS = 128


@dataclass(frozen=True)
class Task:
    folder: Path
    translates: bool
    int8: bool
    threads: int


@dataclass(frozen=True)
class Output:
    text: str
    tokens: int  # without an end token


class Decoder(Protocol):
    weight_bytes: int

    def decode(self, lines: list[str], batch_size: int, apart: bool) -> list[Output]:
        """Each line's best output, in any order. With `apart`, each thread takes batches of its own."""


def longest_translation(source_tokens: int) -> int:
    return 2 * source_tokens + 20
