#!/usr/bin/env bash
# Training under mpirun, on this machine's loopback. Neither the library nor the command may link MPI.
make all test-ranks
if readelf -d "$BUILD/dyngraph" "$BUILD/libdyngraph.so" | grep libmpi; then exit 1; fi

# An installed command finds the plug-in.
make install DESTDIR="$(realpath "$WORK")" PREFIX=/prefix
echo 'a b c' >"$WORK/text"
mpirun --allow-run-as-root --oversubscribe -n 2 --mca pml ob1 --mca btl self,vader --mca oob_tcp_if_include lo \
    "$WORK/prefix/bin/dyngraph" train lm --train "$WORK/text" --epochs 1 --out "$WORK/model" 2>&1 | grep '2 ranks'
