# shellcheck shell=bash
# What the tests of the language models' programs share. Their arguments are PROGRAM PARTS_TEST DEVICE.
set -euo pipefail
program=$1 parts_test=$2 device=$3
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

fail() {
    echo "FAIL: $*" >&2
    exit 1
}

run_parts() {
    "$parts_test" "$work" "$device" || exit
}

generate() {
    "$program" generate --device "$device" --model "$@"
}

# says TEXT COMMAND...
says() {
    if "${@:2}" >/dev/null 2>out; then fail "this ran: ${*:2}"; fi
    grep -q -- "$1" out || fail "expected \"$1\", and it said: $(cat out)"
}

# refuses TEXT FOLDER COMMAND...: the command spoils a copy of the folder.
refuses() {
    rm -rf bad && cp -r "$2" bad
    (cd bad && "${@:3}")
    says "$1" generate bad --prompt "the"
}

# refuses_setting TEXT KEY VALUE: in the folder "new", whose config.json has a line for each key.
refuses_setting() {
    refuses "$1" new sed -i "/\"$2\"/d; 1a \"$2\": $3," config.json
}
