"""DyNet's text format: a header line, a line of column-major values, and perhaps a line of gradients."""

import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from math import prod
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from ._shapes import Dims

FileName = str | os.PathLike[str]
_HEADER = re.compile(rb"#(Lookup)?Parameter# (\S+) \{(\d{1,10}(?:,\d{1,10})*)\} \d+(?: (ZERO|FULL)_GRAD)?\s*")
_LONGEST_HEADER = 1 << 16
_VALUES_PER_WRITE = 1 << 14


@dataclass
class Record:
    """The last dimension of a table counts its entries."""

    name: str
    is_table: bool
    values: NDArray[Any]
    gradient: NDArray[Any] | None


def check_key(key: str) -> None:
    if key == "/" or re.search(r"[\s#]", key):
        raise ValueError(f"a key cannot be '/', or hold a space or '#': {key!r}")


def _write_record(file: BinaryIO, record: Record) -> None:
    lines = [record.values] if record.gradient is None else [record.values, record.gradient]
    kind = "#LookupParameter#" if record.is_table else "#Parameter#"
    dims = ",".join(map(str, record.values.shape))
    size = len(lines) * (16 * record.values.size + 1)
    file.write(f"{kind} {record.name} {{{dims}}} {size} {'ZERO' if len(lines) == 1 else 'FULL'}_GRAD\n".encode())
    for line in lines:
        values = line.ravel(order="F")
        for start in range(0, len(values), _VALUES_PER_WRITE):
            part = values[start : start + _VALUES_PER_WRITE].tolist()
            file.write(b"%+15.8e " * len(part) % tuple(part))
        file.write(b"\n")


def write_records(fname: FileName, records: Iterable[Record], append: bool) -> None:
    """A regular file is replaced only once the new one is whole."""
    target = os.path.realpath(fname)
    in_place = append or (os.path.exists(target) and not os.path.isfile(target))
    path = target if in_place else f"{target}.{os.getpid()}.new"
    try:
        with open(path, "ab" if append else "wb") as file:
            for record in records:
                _write_record(file, record)
        if not in_place:
            if os.path.exists(target):
                shutil.copymode(target, path)
            os.replace(path, target)
    except OSError as error:
        raise RuntimeError(f"cannot write the model to {fname}: {error.strerror}") from error
    finally:
        if not in_place and os.path.exists(path):
            os.remove(path)


def _parse_values(line: bytes, dims: Dims, where: str) -> NDArray[np.float32]:
    try:
        values = np.fromiter(map(float, line.split()), np.float32)
    except ValueError as error:
        raise RuntimeError(f"{where}: {str(error)[:100]}") from None
    if values.size != prod(dims):
        raise RuntimeError(f"{where}: dimensions {dims} need {prod(dims)} values, not {values.size}")
    if not line.endswith((b"\n", b" ")) and not re.search(rb"e[+-]\d\d$", line[-4:]):
        raise RuntimeError(f"{where}: the file ends within a number")
    return values.reshape(dims, order="F")


def _records_in(file: BinaryIO, fname: FileName, wanted: Callable[[str], bool]) -> Iterator[Record]:
    number = 0
    while line := file.readline(_LONGEST_HEADER):
        number += 1
        line = line.removeprefix(b"\xef\xbb\xbf")
        if not line.strip():
            continue
        if not (header := _HEADER.fullmatch(line)):
            raise RuntimeError(f"{fname}:{number}: expected the header of a DyNet parameter, not {line[:60]!r}")
        name, dims = header[2].decode(errors="replace"), tuple(map(int, header[3].split(b",")))
        lines = [file.readline() for _ in range(1 if header[4] == b"ZERO" else 2)]
        if wanted(name):
            arrays = [_parse_values(text, dims, f"{fname}:{number + 1 + i}: {name}") for i, text in enumerate(lines)]
            yield Record(name, bool(header[1]), arrays[0], arrays[1] if len(arrays) > 1 else None)
        number += len(lines)


def read_records(fname: FileName, wanted: Callable[[str], bool]) -> Iterator[Record]:
    try:
        with open(fname, "rb") as file:
            yield from _records_in(file, fname, wanted)
    except OSError as error:
        raise RuntimeError(f"cannot read a model from {fname}: {error.strerror}") from error


def find_record(fname: FileName, key: str, is_table: bool) -> Record:
    if not key:
        raise ValueError("reading one parameter needs its key")
    for record in read_records(fname, key.__eq__):
        if record.is_table == is_table:
            return record
    raise RuntimeError(f"{fname} has no {'lookup ' if is_table else ''}parameter {key}")
