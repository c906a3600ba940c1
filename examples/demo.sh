#!/bin/sh
# Learns English pronunciation from the CMU dictionary, then pronounces words that it never saw.
# Usage: examples/demo.sh [BUILD_DIRECTORY]; DICTIONARY and DEMO_SECONDS override the data and the time.
set -eu

build=${1:-build}
dictionary=${DICTIONARY:-/usr/share/pocketsphinx/model/en-us/cmudict-en-us.dict}
seconds=${DEMO_SECONDS:-120}
dyngraph=$build/dyngraph
work=$build/demo

if [ ! -r "$dictionary" ]; then
    echo "cannot read $dictionary: install the package pocketsphinx-en-us, or set DICTIONARY" >&2
    exit 1
fi
mkdir -p "$work"

# "word(2)" is another pronunciation of "word". Every 20th distinct word is held out, with all of its own.
work=$work awk 'NF > 1 {
    word = $1
    sub(/\([0-9]+\)$/, "", word)
    if (!(word in rank)) rank[word] = ++words
    $1 = ""
    print word "\t" substr($0, 2) > (ENVIRON["work"] (rank[word] % 20 ? "/train.tsv" : "/test.tsv"))
}' "$dictionary"

echo "Training for $seconds seconds"
"$dyngraph" train seq2seq --source-chars --train "$work/train.tsv" --seconds "$seconds" --out "$work/cmudict.safetensors"

printf '\nHeld-out words\n'
awk -F '\t' '!seen[$1]++ && ++words % 500 == 0' "$work/test.tsv" >"$work/sample.tsv"
cut -f 1 "$work/sample.tsv" | "$dyngraph" decode "$work/cmudict.safetensors" >"$work/sample.out"
paste "$work/sample.tsv" "$work/sample.out" |
    awk -F '\t' '{ printf "  %-16s %-32s %s\n", $1, $3, $2 == $3 ? "" : "dictionary: " $2 }'

printf '\nAll of them, with beam 5 in 4 MiB: the errors in percent, and the pools\n'
"$dyngraph" eval "$work/cmudict.safetensors" "$work/test.tsv" --beam 5 --memory 4M --pools 2>&1

printf '\nTry it: echo dyngraph | %s decode %s --nbest 3\n' "$dyngraph" "$work/cmudict.safetensors"
