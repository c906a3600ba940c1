#!/usr/bin/env bash
# The manual's code compiles, its links, names and flags are real, and the API reference is that of the headers.
make all
python3 -B .ci/manual.py "$BUILD" "$WORK"
compgen -G "$WORK/README-*" >/dev/null || { echo "README.md holds no C program" >&2; exit 1; }
python3 .ci/reference.py | diff -u docs/api.md - || { echo "docs/api.md is out of date: run make api" >&2; exit 1; }
