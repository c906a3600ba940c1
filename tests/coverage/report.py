"""Sums gcov's counts over a build's objects: the lines that ran, by folder, and the functions that never did.

A source that is compiled several times, as headers and the vector kernels are, has run wherever any copy has.
"""

import argparse
import json
import os
import shlex
import subprocess
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

PRODUCT = ("arena", "dyngraph", "kernels")


def product_sources(gcov: list[str], objects: Path) -> Iterator[tuple[Path, dict[str, Any]]]:
    notes = [str(note) for note in sorted(objects.rglob("*.gcno"))]
    # gcov would warn of each object that never ran, which counts all the same.
    run = subprocess.run([*gcov, "--json-format", "--stdout", *notes], capture_output=True, text=True, check=False)
    if run.returncode:
        raise SystemExit(run.stderr)
    for document in run.stdout.splitlines():
        for source in json.loads(document)["files"]:
            path = Path(os.path.relpath(source["file"]))
            if path.parts[0] in PRODUCT:
                yield path, source


def folder_of(path: Path) -> str:
    return "/".join(path.parts[: 2 if path.parts[0] == "dyngraph" else 1])


def print_row(name: str, ran: list[bool]) -> None:
    print(f"{name:22} {sum(ran):6} of {len(ran):6} lines {100 * sum(ran) / len(ran):6.1f}%")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gcov", type=shlex.split, default=["gcov"])
    parser.add_argument("objects", type=Path)
    options = parser.parse_args()

    lines: defaultdict[tuple[Path, int], bool] = defaultdict(bool)
    functions: defaultdict[tuple[Path, int], bool] = defaultdict(bool)
    names: dict[tuple[Path, int], str] = {}
    for path, source in product_sources(options.gcov, options.objects):
        for line in source["lines"]:
            lines[path, line["line_number"]] |= line["count"] > 0
        for function in source["functions"]:
            functions[path, function["start_line"]] |= function["execution_count"] > 0
            names[path, function["start_line"]] = function["demangled_name"]

    for (path, number), has_run in sorted(functions.items()):
        if not has_run:
            print(f"{path}:{number}: {names[path, number]} never ran")
    folders: defaultdict[str, list[bool]] = defaultdict(list)
    for (path, _), has_run in sorted(lines.items()):
        folders[folder_of(path)].append(has_run)
    for folder, ran in folders.items():
        print_row(folder, ran)
    print_row("in all", list(lines.values()))


if __name__ == "__main__":
    main()
