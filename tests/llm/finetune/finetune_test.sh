#!/usr/bin/env bash
# Usage: finetune_test.sh COMMAND DEVICE. `neuralforge finetune` as people run it.
old=$(realpath "$(dirname "$0")/../../files/0.1.0/gpt2_finetuned")
source "$(dirname "$0")/../support/common.sh"

finetune() {
    "$command" finetune --device "$device" "$@"
}

generate() {
    "$command" generate --device "$device" --greedy "$@"
}

# says TEXT COMMAND...
says() {
    if "${@:2}" >/dev/null 2>said; then fail "this ran: ${*:2}"; fi
    grep -q -- "$1" said || fail "expected \"$1\", and it said: $(cat said)"
}

chat() {
    printf '{"messages": [{"role": "user", "content": "%s"}, {"role": "assistant", "content": "%s"}]}\n' "$@"
}

"$TINY_MODEL" base llama
chat sky blue grass green >chats
finetune --model base --chats chats --no-held-out --lora-rank 8 --lora-targets all-linear,lm_head --context 64 \
    --batch 1 --epochs 60 --lr 0.01 --out adapters/colours
[[ $(generate --model base --adapter adapters/colours --chat --prompt grass) == green ]] ||
    fail "the adapter did not learn"
[[ $device == cpu ]] || exit 0

# Oniguruma's regcomp, if it were linked in place of the C library's, would not match this key.
sed -i 's/"lora_alpha": 16/"lora_alpha": 1e-9, "alpha_pattern": {"[a-z]+_(proj|head)": 16}/' adapters/colours/adapter_config.json
grep -q alpha_pattern adapters/colours/adapter_config.json
[[ $(generate --model base --adapter adapters/colours --chat --prompt grass) == green ]] || fail "a pattern was ignored"

# The `gpt2 finetune` of 0.1.0 saved this folder, after it had printed this held-out loss for this text.
for _ in {1..60}; do printf 'the café is open. '; done >text
[[ $(generate --model "$old" --prompt "open. the c" --tokens 17) == *"afé is open. the caf" ]] ||
    fail "the folder of 0.1.0 gives another text"
for _ in {1..60}; do printf 'the door is shut. '; done >other
finetune --model "$old" --text text --out same --steps 1 >log
grep -q 'held-out loss before: 0.4286' log || fail "the folder of 0.1.0 has another loss: $(cat log)"
finetune --model "$old" --text other --out tuned --steps 150 --batch 4 --lr 0.02 --eval-every 100 >log
[[ $(generate --model tuned --prompt "shut. the d" --tokens 12) == *"oor is shut." ]] || fail "the model did not learn"
[[ $(grep -c '^held-out loss' log) == 3 ]] || fail "it did not evaluate three times: $(cat log)"

# The first run cannot get far ahead of the signal, since it waits for its lines to be read.
run=(--model base --text text --context 2 --batch 1 --lora-rank 1 --lora-targets q_proj --steps 2000 --log-every 1)
mkfifo lines
"$command" finetune --device cpu "${run[@]}" --out resumed --checkpoint state >lines 2>said &
{
    read -r _
    kill -TERM $!
    if [[ $device == cpu ]]; then # `timeout` sends it twice
        sleep 0.01
        kill -TERM $! 2>/dev/null || true
    fi
    cat >/dev/null
} <lines
if wait $!; then fail "SIGTERM did not stop the run"; fi
grep -q 'the same command resumes' said || fail "at SIGTERM it said: $(cat said)"
finetune "${run[@]}" --out resumed --checkpoint state >log
grep -q '^resumed after step' log || fail "it did not resume"
finetune "${run[@]}" --out unbroken --checkpoint other-state >log
diff -r resumed unbroken || fail "the resumed run differs"

says 'held-out loss is' finetune --model base --text text --out nan --context 8 --steps 1 --lr 1e39
[[ -z $(ls -A nan) ]] || fail "a model that had diverged was saved"
says 'is not empty' finetune --model base --text text --out base
says 'is too short' finetune --model base --text /dev/null --out none
echo '{"messages": []}' >>chats
says 'chats:3: the chat has no message of the assistant' finetune --model base --chats chats --out none
[[ ! -e none ]] || fail "bad data left a folder"
says '--text or --chats is required' finetune --model base --out none
says '--out is required' finetune --model base --text text
says 'exclude each other' finetune --model base --text text --chats chats --out none
says 'without --lora-rank' finetune --model base --text text --out none --lora-alpha 4
! finetune --model base --text text --show-rows >/dev/full 2>said || fail "a full disk went unreported"
