#!/usr/bin/env bash
# The kernel harness on NEON, under qemu, and on an emulation of AVX-512.
DYNGRAPH_TEST_QUICK=1 make test-neon test-avx512-emulated
