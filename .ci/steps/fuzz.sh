#!/usr/bin/env bash
# Each parser under libFuzzer, briefly and from a fixed seed.
make fuzz BUILD="$BUILD"
