#!/usr/bin/env bash
# Tests `neuralforge tokenize`. Usage: tokenize_test.sh COMMAND
source "$(dirname "$0")/../support/common.sh"

# Usage: prints TEXT ARGUMENT...
prints() {
    local found
    found=$("$command" tokenize --model . "${@:2}")
    [[ $found == "$1" ]] || fail "${*:2}: expected \"$1\", and it printed: $found"
}

# Usage: refuses CODE TEXT ARGUMENT...
refuses() {
    local code=0
    "$command" tokenize "${@:3}" >out 2>message || code=$?
    [[ $code == "$1" && ! -s out ]] || fail "${*:3}: the exit code was $code, and it printed: $(cat out)"
    grep -q -- "$2" message || fail "${*:3}: expected \"$2\", and it said: $(cat message)"
}

echo '{"model_type": "bert"}' >config.json
printf '%s\n' '[UNK]' '[CLS]' '[SEP]' un '##do' '[' ']' sep 中 >vocab.txt
printf '\xef\xbb\xbfUndo\r\n' >text

prints '1 3 4 2' --prompt undo
prints '1 2' --prompt ''
prints '1 3 4 2' --text text
prints '1 3 2' --text /dev/stdin < <(echo un)
prints '1 2' --text /dev/null
prints '1 3 2 7 2' --prompt un --pair sep
prints '2' --prompt '[SEP]' --bare
prints '5 7 6' --prompt '[SEP]' --bare --literal
prints $'3\t0\t0\t2\t"un"\n8\t1\t0\t3\t"\\u4E2D"' --prompt un --pair 中 --bare --table

refuses 2 'required' --model .
refuses 2 'required' --prompt un
refuses 2 'exclude each other' --model . --prompt un --text text
refuses 1 'there is no folder absent' --model absent --prompt un
refuses 1 'cannot read absent' --model . --text absent
refuses 1 'not UTF-8 at byte 2' --model . --prompt $'un\xff'
printf 'version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n' >pointer
refuses 1 'Git LFS' --model . --text pointer
! "$command" tokenize --model . --prompt un >/dev/full 2>message || fail "a full disk went unreported"
