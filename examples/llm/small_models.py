"""Small models that transformers initialises and saves, each with a tokenizer of its family's kind."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tokenizers
import torch
import transformers

END = "<|endoftext|>"
BEGIN = "<s>"
MARK = "\u2581"
VOCABULARY = 1001
# With weights as small as the default ones, greedy text only repeats the prompt's last token.
COMMON = {"vocab_size": VOCABULARY, "initializer_range": 0.1, "bos_token_id": 0, "eos_token_id": 0}
LLAMA = {**COMMON, "hidden_size": 128, "intermediate_size": 344, "num_hidden_layers": 2, "num_attention_heads": 4}
LLAMA3_WORDS = (
    r"(?i:'(?:[stmd]|re|ve|ll))|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def train(pre_tokenizer: Any, **options: Any) -> Any:
    """The vocabulary and merges, as tokenizer.json has them, that this file gives."""
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizer
    trainer = tokenizers.trainers.BpeTrainer(vocab_size=VOCABULARY, show_progress=False, **options)
    tokenizer.train_from_iterator([Path(__file__).read_text("utf-8")], trainer)
    model = json.loads(tokenizer.to_str())["model"]
    return model["vocab"], [tuple(m.split(" ") if isinstance(m, str) else m) for m in model["merges"]]


def byte_level_tokenizer(pre_tokenizer: Any, ignore_merges: bool) -> Any:
    alphabet = tokenizers.pre_tokenizers.ByteLevel.alphabet()
    vocabulary, merges = train(pre_tokenizer, special_tokens=[BEGIN, END], initial_alphabet=alphabet)
    # Without the later merges, some words can be had only by ignoring them all.
    merges = merges[: len(merges) // 2] if ignore_merges else merges
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, merges, ignore_merges=ignore_merges))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizer, tokenizers.decoders.ByteLevel()
    return tokenizer


def piece_tokenizer() -> Any:
    """SentencePiece's kind, as yet with nothing to mark the spaces."""
    specials = [BEGIN, END, *(f"<0x{byte:02X}>" for byte in range(256))]
    vocabulary, merges = train(tokenizers.pre_tokenizers.Metaspace(), special_tokens=specials, initial_alphabet=["é"])
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, merges, byte_fallback=True))
    steps = [tokenizers.decoders.Replace(MARK, " "), tokenizers.decoders.ByteFallback(), tokenizers.decoders.Fuse()]
    tokenizer.decoder = tokenizers.decoders.Sequence(steps)
    return tokenizer


def save_tokenizer(folder: Path, tokenizer: Any, begins: bool) -> None:
    tokenizer.add_special_tokens([BEGIN, END])
    if begins:
        tokenizer.post_processor = tokenizers.processors.TemplateProcessing(f"{BEGIN} $A", special_tokens=[(BEGIN, 0)])
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token=END).save_pretrained(folder)


def save_in_bf16_shards(folder: Path, config: Any) -> None:
    model = transformers.AutoModelForCausalLM.from_config(config)
    for name, weight in model.named_parameters():
        if "norm" in name:
            weight.uniform_(0.5, 1.5)
    model.to(torch.bfloat16).save_pretrained(folder, max_shard_size="300KB")


def make_gpt2(folder: Path) -> None:
    words = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    save_tokenizer(folder, byte_level_tokenizer(words, ignore_merges=False), begins=False)
    config = transformers.GPT2Config(n_embd=128, n_layer=2, n_head=2, **COMMON)
    transformers.GPT2LMHeadModel(config).save_pretrained(folder)


def make_llama2(folder: Path) -> None:
    tokenizer = piece_tokenizer()
    steps = [tokenizers.normalizers.Prepend(MARK), tokenizers.normalizers.Replace(" ", MARK)]
    tokenizer.normalizer = tokenizers.normalizers.Sequence(steps)
    save_tokenizer(folder, tokenizer, begins=True)
    save_in_bf16_shards(folder, transformers.LlamaConfig(rope_scaling={"rope_type": "linear", "factor": 2.0}, **LLAMA))


def make_llama3(folder: Path) -> None:
    words = tokenizers.pre_tokenizers.Split(tokenizers.Regex(LLAMA3_WORDS), "isolated")
    letters = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer = byte_level_tokenizer(tokenizers.pre_tokenizers.Sequence([words, letters]), ignore_merges=True)
    save_tokenizer(folder, tokenizer, begins=True)
    scaling = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 64}
    config = transformers.LlamaConfig(
        num_key_value_heads=1,
        head_dim=64,
        tie_word_embeddings=True,
        rope_theta=500000.0,
        rope_scaling={"rope_type": "llama3", **scaling},
        **LLAMA,
    )
    save_in_bf16_shards(folder, config)


def make_mistral(folder: Path) -> None:
    tokenizer = piece_tokenizer()
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    save_tokenizer(folder, tokenizer, begins=True)
    save_in_bf16_shards(folder, transformers.MistralConfig(num_key_value_heads=2, rope_theta=1e6, **LLAMA))


FAMILIES: dict[str, Callable[[Path], None]] = {
    "gpt2": make_gpt2,
    "llama2": make_llama2,
    "llama3": make_llama3,
    "mistral": make_mistral,
}
