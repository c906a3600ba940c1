# Reads what `ptxas -v` said, and fails if a kernel spills registers, or if none was built for sm_90.
/Compiling entry function/ { kernel = $7; architecture = $9; kernels++; if (architecture ~ /sm_90/) newest++ }
/bytes spill stores/ && ($5 > 0 || $9 > 0) { print FILENAME ": " kernel " spills on " architecture; spills++ }
/Used [0-9]+ registers/ && $5 > registers { registers = $5 }
END {
    printf "%d kernels, %d for sm_90, at most %d registers, %d with spills\n", kernels, newest, registers, spills
    exit spills > 0 || newest == 0
}
