#!/usr/bin/env bash
# Compiles and runs each C block of the manual that has a main, against the shared library. The rest are listed.
make "$BUILD/libdyngraph.so"
library=$(realpath "$BUILD")
shopt -s nullglob
awk -v work="$WORK" '
    /^ *```[cC] *$/ { text = "#line " FNR + 1 " \"" FILENAME "\"\n"; start = FNR; inside = 1; next }
    inside && /^ *```/ {
        inside = 0
        name = FILENAME "-" start
        gsub("/", "-", name)
        if (text ~ /[ \n]main *\(/) printf "%s", text > (work "/" name ".c")
        else print FILENAME ":" start ": a fragment with no main, not compiled"
    }
    inside { text = text $0 "\n" }' README.md docs/*.md

for source in "$WORK"/*.c; do
    program=$(basename "$source" .c)
    echo "$program"
    cc -std=c11 -Wall -Wextra -Werror -Idyngraph/include "$source" -o "$WORK/$program" \
        -L"$library" -Wl,-rpath,"$library" -ldyngraph -lm -pthread
    (cd "$WORK" && "./$program")
done
compgen -G "$WORK/README.md-*.c" >/dev/null || { echo "README.md holds no C program" >&2; exit 1; }
