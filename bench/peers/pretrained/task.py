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


class Decoder(Protocol):
    weight_bytes: int

    def decode(self, lines: list[str], batch_size: int) -> list[str]:
        """The best text for each line, in any order."""


def longest_translation(source_tokens: int) -> int:
    return 2 * source_tokens + 20
