"""A running program that speaks the protocol."""

import json
import math
import os
import subprocess
from contextlib import suppress
from dataclasses import dataclass

from . import BenchError
from .programs import Program


@dataclass(frozen=True)
class Answer:
    seconds: float
    value: float
    bytes: int | None


class Side:
    """Starts the program at once, so that several can load together. Close it when done."""

    def __init__(self, name: str, program: Program, arguments: list[str]) -> None:
        self.name = name
        self.style = ""
        self._title = f"{name} ({arguments[0]})"
        self._process = subprocess.Popen(
            program.command + arguments,
            env=os.environ | program.environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
        )

    @property
    def pid(self) -> int:
        return self._process.pid

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()

    def pin(self) -> None:
        """Every side runs on the same core: the last that we may use, since the first takes most interrupts."""
        with suppress(ProcessLookupError, FileNotFoundError):
            for thread in os.listdir(f"/proc/{self.pid}/task"):
                os.sched_setaffinity(int(thread), {max(os.sched_getaffinity(0))})

    def read(self, *keys: str) -> dict[str, float]:
        """The next line, which must have finite numbers under these keys."""
        assert self._process.stdout
        line = self._process.stdout.readline().decode(errors="replace")
        if not line:
            raise BenchError(f"{self._title} ended early, with status {self._process.wait()}")
        with suppress(ValueError, KeyError, TypeError):
            fields: dict[str, float] = json.loads(line)
            if all(math.isfinite(fields[key]) for key in keys):
                return fields
        raise BenchError(f"{self._title} answered {line.strip()!r}")

    def request(self, first: int, count: int) -> Answer:
        assert self._process.stdin
        with suppress(BrokenPipeError):  # the read says how it ended
            self._process.stdin.write(f"{first} {count} {self.style}".rstrip().encode() + b"\n")
        fields = self.read("seconds", "value")
        return Answer(fields["seconds"], fields["value"], int(fields["bytes"]) if "bytes" in fields else None)
