"""Pretrained models, from text to text: their folders and lines, and the resident memory that a side takes."""

import os
from pathlib import Path

from . import corpora, programs, synthetic
from .jobs import Cost, Job, JobMaker
from .side import Answer, Side


def _folder(name: str) -> Path:
    folder = Path(os.environ.get("PRETRAINED_MODELS") or programs.BUILD / "peers/models") / name.split("/")[1]
    if not (folder / "model.safetensors").exists():
        programs.download_model(name, folder)
    return folder.resolve()


def job(name: str, prefix: str, amount: int, lines_a_turn: int) -> JobMaker:
    """`amount` is what one line counts for, in the workload's unit."""

    def make(data: Path | None, scratch: Path) -> Job:
        lines = corpora.read(data, ["mt/dev.en"], synthetic.captions, bytes.decode)
        path = scratch / "lines.txt"
        path.write_text("".join(f"{prefix}{line}\n" for line in lines), encoding="utf-8")
        return Job(["--model", str(_folder(name)), "--lines", str(path)], [Cost(amount)], turn=lines_a_turn)

    return make


def request_watched(side: Side, first: int, count: int) -> tuple[Answer, int]:
    """Also gives the side's peak resident bytes meanwhile, less those that it names: its program and its weights."""
    process = Path(f"/proc/{side.pid}")
    (process / "clear_refs").write_text("5")
    answer = side.request(first, count)
    peak = int((process / "status").read_text().partition("VmHWM:")[2].split()[0]) * 1024
    return answer, peak - (answer.bytes or 0)
