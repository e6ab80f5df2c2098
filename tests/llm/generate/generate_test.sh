#!/usr/bin/env bash
# The commands generate and chat, on a tiny model. Usage: generate_test.sh COMMAND DEVICE
source "$(dirname "$0")/../support/common.sh"

generate() {
    "$command" generate --device "$device" --model model "$@"
}

chat() {
    "$command" chat --device "$device" --model model --dtype f32 "$@"
}

# says TEXT COMMAND...
says() {
    if "${@:2}" >printed 2>said; then fail "this ran: ${*:2}"; fi
    grep -q -- "$1" said || fail "expected \"$1\", and it said: $(cat said)"
    [[ ! -s printed ]] || fail "a refused command printed: $(cat printed)"
}

"$TINY_MODEL" model llama '{"max_position_embeddings": 160}'

greedy=(--dtype f32 --prompt the --ignore-end --ids)
read -ra ids <<<"$(generate "${greedy[@]}" --tokens 999 2>said)"
((${#ids[@]} == 161)) && grep -q "160 positions" said || fail "it did not stop at the last position"
[[ $(generate "${greedy[@]}" --tokens 30 --device cpu) == "${ids[*]:0:33} " ]] || fail "the CPU gave another text"
[[ $(generate --prompt the --ignore-end --ids --tokens 9 --top-p 0.9 | wc -w) == 12 ]] || fail "its usual dtype did not run"
[[ $device == cpu ]] || exit 0

[[ $(generate "${greedy[@]}") == "${ids[*]:0:103} " ]] || fail "it did not stop after 100 tokens"
[[ $(generate --prompt "thé<|im_end|>" --tokens 1) == "thé<|im_end|>"* ]] || fail "the prompt did not come back"
generate --prompt the --tokens 60 --ignore-end | iconv -f UTF-8 -t UTF-8 >/dev/null || fail "the text is not UTF-8"
[[ $(printf '\xef\xbb\xbfthe' | generate --text /dev/stdin --ids --tokens 2) == "${ids[*]:0:5} " ]] ||
    fail "a file with a byte order mark gave another text"
[[ $(printf 'a\r\nb\r' | generate --text /dev/stdin --ids --tokens 1) == "97 10 98 10 "* ]] ||
    fail "a file's line ends were not read as LF"
generate "${greedy[@]}" --tokens 3 --logits logits.npy >/dev/null
"$command" inspect logits.npy | grep -q '\[5, 264\]' || fail "the logits have another shape"

sample=$(generate --ids --top-p 0.9 --seed 5 --tokens 20)
[[ $(generate --ids --top-p 0.9 --seed 5 --tokens 20) == "$sample" ]] || fail "one seed gave two samples"
[[ $(generate --ids --top-p 0.9 --seed 6 --tokens 20) != "$sample" ]] || fail "two seeds gave one sample"
[[ $(generate --ids --top-p 0.9 --temperature 0 --tokens 20) == "$(generate --ids --greedy --tokens 20)" ]] ||
    fail "a temperature of 0 is not greedy"

# A chat's first reply is that of --chat, which is that of the template's text.
turns=$'<|im_start|>system\nS<|im_end|>\n<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n'
reply=$(generate --chat --system S --prompt Hi --ids --tokens 6)
[[ $(generate --prompt "$turns" --ids --tokens 6) == *" 10 $reply" ]] || fail "--chat did not apply the template"
generate --chat --system S --prompt Hi --tokens 6 >one
printf '\xef\xbb\xbfHi\r\n\r\n/clear\rHi' | chat --system S --tokens 6 >two
cmp two <(cat one one) || fail "/clear did not start the conversation again"
printf 'Hi\nHi\n' | chat --system S --tokens 6 >two
! cmp -s two <(cat one one) || fail "the second reply did not depend on the first turn"

# An empty system message is still a message, and an empty prompt is none.
reply=$(generate --chat --system '' --prompt Hi --ids --tokens 6)
[[ $(generate --prompt "${turns/S/}" --ids --tokens 6) == *" 10 $reply" ]] || fail "an empty --system was left out"
cmp <(echo Hi | chat --system= --tokens 6) <(generate --chat --system '' --prompt Hi --tokens 6) ||
    fail "chat took an empty --system in another way"
[[ $(generate --prompt '' --ids --top-p 0.9 --seed 5 --tokens 20) == "$sample" ]] || fail "an empty prompt had an effect"

printf 'x%.0s' {1..200} >long
says 'takes at most 160' generate --text long
says 'takes at most 160' chat <long
says 'cannot read gone' generate --text gone
says '--top-p takes' generate --top-p 1.5
says 'exclude each other' generate --prompt the --text long
says 'exclude each other' generate --greedy --temperature 2
says 'without --chat' generate --system S
says '--system needs a value' chat --system
says '--adapter needs a value' generate --adapter ''
says 'needs a message' generate --chat
says 'unknown option "--temp"' generate --temp 1
says '--model is required' "$command" chat
says 'there is no gone/config.json' generate --model gone
says 'there is no folder owner/name' "$command" serve --model owner/name
! generate --prompt the >/dev/full || fail "a full disk went unreported"

printf '\xef\xbb\xbf{"eos_token_id":\r\n[263, %d]}\r\n' "${ids[3]}" >model/generation_config.json
[[ $(generate --prompt the --ids) == "${ids[*]:0:3} " ]] || fail "it did not stop at an end token"
echo '{"do_sample": true, "temperature": 5, "max_new_tokens": 8}' >model/generation_config.json
read -ra drawn <<<"$(generate "${greedy[@]}")"
[[ ${#drawn[@]} == 11 && ${drawn[*]} != "${ids[*]:0:11}" ]] || fail "it did not sample as the folder says"
[[ $(generate "${greedy[@]}" --greedy) == "${ids[*]:0:11} " ]] || fail "--greedy did not win"
echo '{"no_repeat_ngram_size": 3}' >model/generation_config.json
says '"no_repeat_ngram_size" is 3' generate --prompt the
