#!/usr/bin/env bash
# Formatters and linters on every file.
mapfile -t files < <(git -c safe.directory="$PWD" ls-files)
((${#files[@]}))
bash .ci/lint "${files[@]}"
