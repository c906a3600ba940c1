#!/bin/sh
# man-page.sh COMMAND: writes dyngraph(1) from the command's own help.
set -eu
command=$1
overview=$("$command" --help)

# An indented line is an item: a term, then its meaning after two spaces or on the next line.
to_roff() {
    sed -e 's/\\/\\e/g' -e 's/-/\\-/g' | awk '
        /^$/ { next }
        /^   / { sub(/^ +/, ""); print "\\&" $0; next }
        /^  / {
            sub(/^ +/, "")
            gap = index($0, "  ")
            if (!gap && match($0, /^\\-\\-[^ ]+ [^ ]+ /)) gap = RLENGTH
            meaning = gap ? substr($0, gap) : ""
            sub(/^ +/, "", meaning)
            print ".TP\n\\fB" (gap ? substr($0, 1, gap - 1) : $0) "\\fR"
            if (meaning != "") print "\\&" meaning
            next
        }
        { print ".PP\n\\&" $0 }'
}

part() { printf '%s\n' "$overview" | sed -n "/^$1:/,/^\$/p" | sed 1d; }

cat <<END
.TH DYNGRAPH 1 "" "$("$command" --version)" "User Commands"
.nh
.ad l
.SH NAME
dyngraph \\- train and run neural networks under a memory budget
.SH SYNOPSIS
END
part Usage | to_roff
echo ".SH TASKS"
part Tasks | to_roff
for verb in $(part Usage | awk '$1 == "dyngraph" && $2 ~ /^[a-z]/ && !seen[$2]++ { print $2 }'); do
    help=$("$command" "$verb" --help)
    echo ".SH DYNGRAPH $(echo "$verb" | tr '[:lower:]' '[:upper:]')"
    printf '%s\n' "$help" | to_roff
done
cat <<END
.SH EXIT STATUS
0 on success, 2 for a wrong command line, and 1 for any other failure.
.SH SEE ALSO
The manual in the docs folder of the source, starting with command.md.
END
