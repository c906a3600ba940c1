"""A running program that speaks the protocol."""

import json
import math
import os
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass

from . import BenchError
from .programs import Program

SETTLING_SECONDS = 0.02  # OpenMP's threads spin for a while after their work, into the next side's turn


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
        self._threaded = "--threads" in program.command
        command, environment = program.command + arguments, os.environ | program.environment
        self._processes = [
            subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
            for _ in range(program.copies)
        ]

    @property
    def pid(self) -> int:
        return self._processes[0].pid

    def close(self) -> None:
        for process in self._processes:
            process.kill()
            process.communicate()

    def pin(self, cores: set[int]) -> None:
        for process in self._processes:
            with suppress(ProcessLookupError, FileNotFoundError):
                for thread in os.listdir(f"/proc/{process.pid}/task"):
                    os.sched_setaffinity(int(thread), cores)

    def _read_from(self, process: "subprocess.Popen[bytes]", keys: tuple[str, ...]) -> dict[str, float]:
        assert process.stdout
        line = process.stdout.readline().decode(errors="replace")
        if not line:
            raise BenchError(f"{self._title} ended early, with status {process.wait()}")
        with suppress(ValueError, KeyError, TypeError):
            fields: dict[str, float] = json.loads(line)
            if all(math.isfinite(fields[key]) for key in keys):
                return fields
        raise BenchError(f"{self._title} answered {line.strip()!r}")

    def read(self, *keys: str) -> list[dict[str, float]]:
        """Each copy's next line, which must have finite numbers under these keys."""
        return [self._read_from(process, keys) for process in self._processes]

    def request(self, first: int, count: int) -> Answer:
        """The rates of copies add up."""
        for process in self._processes:
            assert process.stdin
            with suppress(BrokenPipeError):  # the read says how it ended
                process.stdin.write(f"{first} {count} {self.style}".rstrip().encode() + b"\n")
        fields, *others = self.read("seconds", "value")
        if self._threaded:
            time.sleep(SETTLING_SECONDS)
        seconds = 1 / sum(1 / copy["seconds"] for copy in (fields, *others))
        return Answer(seconds, fields["value"], int(fields["bytes"]) if "bytes" in fields else None)
