#!/usr/bin/env bash
# Python's safetensors opens a model of ours. Its copy decodes alike here, and is refused once a weight is changed.
make "$BUILD/dyngraph"
PATH=$(realpath "$BUILD"):$PATH
cd "$WORK" || exit
printf 'ab\tB A\nbé\tÉ B\n' >pairs.tsv
dyngraph train seq2seq --source-chars --train pairs.tsv --epochs 3 --hidden 8 --out ours.safetensors 2>train.log

"$VENV/bin/python" - <<'END'
import json
import numpy
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

with safe_open("ours.safetensors", "numpy") as file:
    metadata = file.metadata()
tensors = load_file("ours.safetensors")
target = json.loads(metadata["vocabularies"])["target"]
assert metadata["dyngraph.format"] == "1" and metadata["task"] == "seq2seq", metadata
assert json.loads(metadata["config"])["hidden"] == 8 and "É" in target, metadata
assert tensors["output/w"].shape[0] == len(target)
assert all(tensor.dtype == numpy.float32 and numpy.isfinite(tensor).all() for tensor in tensors.values())
save_file(tensors, "copy.safetensors", metadata)
save_file(tensors | {"output/w": tensors["output/w"] + 1}, "changed.safetensors", metadata)
print(len(tensors), "tensors read")
END

for model in ours copy; do cut -f 1 pairs.tsv | dyngraph decode "$model.safetensors" --jsonl >"$model.jsonl"; done
cmp ours.jsonl copy.jsonl
if echo ab | dyngraph decode changed.safetensors 2>refusal.log; then exit 1; fi
grep checksum refusal.log
