#!/usr/bin/env bash
# The shared library exports exactly the functions that the public headers declare, and each header stands alone.
# What has been released is still there.
make all
for header in dyngraph/include/dyngraph.h dyngraph/include/dyngraph/*.h; do
    echo "#include <${header#dyngraph/include/}>" | tee -a "$WORK/all.c" >"$WORK/one.c"
    gcc -std=c11 -Wall -Wextra -Werror -Idyngraph/include -fsyntax-only "$WORK/one.c"
done
g++ -xc++ -Wall -Wextra -Werror -Idyngraph/include -fsyntax-only "$WORK/all.c"

# The compiler lists the declarations, so one that lacks DG_API is caught too.
gcc -std=c11 -Idyngraph/include -fsyntax-only -aux-info "$WORK/prototypes" "$WORK/all.c"
sed -nE 's|^/\* dyngraph/include/[^ ]* \*/ extern [^(]*\b(\w+) \(.*|\1|p' "$WORK/prototypes" | sort -u >"$WORK/declared"
nm -D --defined-only "$BUILD/libdyngraph.so" | awk '{ print $3 }' | sort >"$WORK/exported"
diff -U0 "$WORK/declared" "$WORK/exported"
echo "$(wc -l <"$WORK/exported") functions, declared and exported alike"
python3 .ci/released.py "$BUILD"
