#!/usr/bin/env bash
# Training under mpirun, on this machine's loopback. Neither the library nor the command may link MPI.
make all test-ranks
if readelf -d "$BUILD/dyngraph" "$BUILD/libdyngraph.so" | grep libmpi; then exit 1; fi
