"""Checks that every #include follows the table of layers in docs/architecture.md."""

import os
import re
import sys
from pathlib import Path

PAGE = Path("docs/architecture.md")
PUBLIC = Path("dyngraph/include")
SUFFIXES = {".c", ".h", ".cc", ".cu"}
Layers = dict[Path, set[Path]]


def read_layers() -> Layers:
    """Each folder, and all that it may include. A row can name only rows above it, so there is no cycle."""
    section = PAGE.read_text().split("## Layers")[1].split("\n## ")[0]
    layers: Layers = {}
    for row in re.findall(r"^\| (`.*?) \|(.*?)\|", section, re.MULTILINE):
        folders, below = ([Path(name) for name in re.findall("`(.*?)`", cell)] for cell in row)
        for name in below:
            if name not in layers:
                sys.exit(f"{PAGE}: {folders[0]} builds on {name}, which is not in a row above it")
        for folder in folders:
            layers[folder] = {folder}.union(*(layers[name] for name in below))
    return layers


def layer_of(file: Path, layers: Layers) -> Path | None:
    return next((place for place in (file, *file.parents) if place in layers), None)


def faults_in(file: Path, layers: Layers) -> list[str]:
    own = layer_of(file, layers)
    if own is None:
        return [f"{file}: its folder has no row in {PAGE}"]
    faults = []
    for number, line in enumerate(file.read_text().splitlines(), 1):
        if match := re.match(r'\s*#\s*include\s*["<](.*?)[">]', line):
            places = (Path(os.path.normpath(folder / match[1])) for folder in (file.parent, Path(), PUBLIC))
            header = next((place for place in places if place.is_file()), None)
            if header and layer_of(header, layers) not in layers[own]:
                faults.append(f"{file}:{number}: {own} may not include {header}; see {PAGE}")
    return faults


def main() -> None:
    layers = read_layers()
    tops = sorted({folder.parts[0] for folder in layers})
    files = [file for top in tops for file in sorted(Path(top).rglob("*")) if file.suffix in SUFFIXES]
    faults = [fault for file in files for fault in faults_in(file, layers)]
    faults += [f"{PAGE}: there is no {folder}" for folder in layers if not folder.exists()]
    if faults:
        sys.exit("\n".join(faults))
    print(f"{len(files)} files keep to {len(layers)} layers")


if __name__ == "__main__":
    main()
