#!/usr/bin/env bash
# The results recorded from DyNet, on each CPU variant and on the CUDA stand-in.
if [[ ! -d ${REFERENCE:=../shared/reference/dynet} ]]; then
    echo "Skipped: there is no $REFERENCE"
    exit
fi
make conformance REFERENCE="$REFERENCE"
