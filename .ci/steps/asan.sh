#!/usr/bin/env bash
# Every compiled suite and example under AddressSanitizer, LeakSanitizer and UndefinedBehaviorSanitizer.
export DYNGRAPH_TEST_QUICK=1
# The default status of 1 would pass for the failure that a test of the command expects.
export ASAN_OPTIONS=exitcode=99 UBSAN_OPTIONS=print_stacktrace=1:exitcode=99
make test BUILD="$BUILD/asan" SANITIZE=address,undefined CFLAGS='-O1 -g1' VECTOR_FLAGS='-O1 -g1' EXCEPT='.py .sh'
