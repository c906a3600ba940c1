#!/usr/bin/env bash
# Includes follow the layers of docs/architecture.md.
python3 .ci/layers.py
