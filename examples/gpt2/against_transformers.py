#!/usr/bin/env python3
"""Checks the gpt2 example against transformers, in f32: token ids, logits, greedy text, fine-tuning and speed.

With no --model it needs no network: transformers initialises a small model and saves it, with a tokenizer that is
trained on this file. Exits with 1 if a check fails.
"""

import argparse
import os
import random
import re
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy
import tokenizers
import torch
import transformers

TOLERANCE = 1e-3
END = "<|endoftext|>"
PROMPT = "The lighthouse keeper opened the door, and"
CONTEXT = 32
SAMPLES = [
    "It's 9:45, and they'd've gone; I'M sure we'll see 3.14159 or 1,000,000.",
    "  two spaces,\ttabs\r\n\r\n   and a ragged end   ",
    "Zwölf Boxkämpfer, déjà vu, ¿qué tal? Tiếng Việt, e\u0301",
    "Привет, мир! Καλημέρα. مرحبا بالعالم ١٢٣ שלום नमस्ते दुनिया สวัสดี",
    "今日は良い天気ですね。你好\uff0c世界\uff01안녕하세요 ½ ² Ⅷ",
    "👩\u200d🔬 🇳🇴 \u00a0\u00a0x \u3000\u2028\u0085 \u180e\u180ey \x00\x1c\x1f\ufeff",
    f"one{END}two {END} three{END}{END}<|endoftext",
    "a" * 3000 + " " * 500 + "=" * 1000,
]
CHECKS = ["tokens", "logits", "finetune", "speed"]


@dataclass
class Comparison:
    program: Path
    folder: Path
    work: Path
    device: str
    tokens: int
    model: Any
    tokenizer: Any

    def run(self, command: str, *options: object) -> subprocess.CompletedProcess[bytes]:
        device = [] if command == "tokenize" else ["--device", self.device]
        words = [self.program, command, "--model", self.folder, *device, *options]
        result = subprocess.run([str(word) for word in words], capture_output=True, check=False)
        if result.returncode:
            sys.exit(f"gpt2 {command} failed: {result.stderr.decode(errors='replace')}")
        return result

    def our_greedy(self, *options: object) -> subprocess.CompletedProcess[bytes]:
        return self.run("generate", "--prompt", PROMPT, "--greedy", "--ignore-end", "--tokens", self.tokens, *options)

    def their_greedy(self) -> Any:
        ids = torch.tensor([self.tokenizer.encode(PROMPT)], device=self.model.device)
        self.model.generation_config.eos_token_id = None
        return self.model.generate(
            ids, attention_mask=torch.ones_like(ids), do_sample=False, max_new_tokens=self.tokens, pad_token_id=0
        )


def report(passed: bool, what: str) -> bool:
    print(f"{'ok  ' if passed else 'FAIL'} {what}", flush=True)
    return passed


def make_model(folder: Path) -> None:
    trained = tokenizers.ByteLevelBPETokenizer()
    trained.train_from_iterator([Path(__file__).read_text("utf-8")], 1001, special_tokens=[END], show_progress=False)
    transformers.PreTrainedTokenizerFast(tokenizer_object=trained._tokenizer, eos_token=END).save_pretrained(folder)
    torch.manual_seed(0)
    # With weights as small as the default ones, greedy text only repeats the prompt's last token.
    config = transformers.GPT2Config(
        vocab_size=1001, n_embd=128, n_layer=2, n_head=2, initializer_range=0.1, bos_token_id=0, eos_token_id=0
    )
    transformers.GPT2LMHeadModel(config).save_pretrained(folder)


def load_model(folder: Path, device: str) -> Any:
    model, found = transformers.AutoModelForCausalLM.from_pretrained(folder, output_loading_info=True)
    if found["missing_keys"] or found["mismatched_keys"]:
        sys.exit(f"transformers could not load all of {folder}: {found}")
    return model.float().to(device).eval()


def check_tokens(c: Comparison) -> bool:
    letters = sorted(set("".join(SAMPLES))) + [" "] * 30
    text = "\n".join([*SAMPLES, Path(__file__).read_text("utf-8"), "".join(random.Random(0).choices(letters, k=50000))])
    (c.work / "samples.txt").write_bytes(text.encode())
    ours = [int(word) for word in c.run("tokenize", "--text", c.work / "samples.txt").stdout.split()]
    theirs = c.tokenizer.encode(text)
    return report(ours == theirs, f"token ids: {len(ours)} against {len(theirs)}")


def check_logits(c: Comparison) -> bool:
    text = c.our_greedy("--logits", c.work / "logits.npy").stdout.decode(errors="replace").removesuffix("\n")
    ids = c.their_greedy()
    theirs = c.model(ids[:, :-1]).logits[0].cpu().numpy()
    error = numpy.abs(numpy.load(c.work / "logits.npy") - theirs).max()
    close = report(bool(error <= TOLERANCE), f"logits at {len(theirs)} positions differ by at most {error:.1e}")
    expected = c.tokenizer.decode(ids[0], clean_up_tokenization_spaces=False)
    return report(text == expected, f"greedy text of {c.tokens} tokens: {text[:90]!r}") and close


def check_finetune(c: Comparison) -> bool:
    text, out = f"{SAMPLES[0]} {PROMPT} " * 20, c.work / "tuned"
    (c.work / "train.txt").write_text(text, "utf-8")
    options = ["--steps", 4, "--batch", 2, "--context", CONTEXT, "--lr", 2e-4, "--dtype", "f32"]
    log = c.run("finetune", "--text", c.work / "train.txt", "--out", out, *options).stdout.decode()
    (before, _), (after, windows) = re.findall(r"held-out loss \w+: (\S+) .* last (\d+) ", log)
    ids = transformers.AutoTokenizer.from_pretrained(out).encode(text)[-int(windows) * (CONTEXT + 1) :]
    held_out = torch.tensor(ids, device=c.model.device).view(-1, CONTEXT + 1)
    logits = load_model(out, c.device)(held_out[:, :-1]).logits
    theirs = torch.nn.functional.cross_entropy(logits.transpose(1, 2), held_out[:, 1:]).item()
    return report(
        float(after) < float(before) and abs(float(after) - theirs) <= TOLERANCE,
        f"fine-tuning took the held-out loss from {before} to {after}; transformers gets {theirs:.4f} from the folder",
    )


def check_speed(c: Comparison) -> bool:
    """The best of five turns each, loading apart. One thread is timed by CPU time, which other work skews less."""
    by_cpu_time = c.device == "cpu" and torch.get_num_threads() == 1
    clock = time.process_time if by_cpu_time else time.perf_counter
    ours, theirs = [], []
    for _ in range(5):
        wall, cpu = re.findall(r"in (\S+) s \((\S+) s of CPU", c.our_greedy().stderr.decode())[0]
        ours.append(float(cpu if by_cpu_time else wall))
        began = clock()
        c.their_greedy().cpu()
        theirs.append(clock() - began)
    return report(
        min(ours) <= min(theirs),
        f"{c.tokens / min(ours):.1f} tokens a second against {c.tokens / min(theirs):.1f}, "
        f"by {'CPU' if by_cpu_time else 'wall'} time on {c.device} with {torch.get_num_threads()} thread(s)",
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", type=Path, default=Path(__file__).parents[2] / "build/examples/gpt2/gpt2")
    parser.add_argument("--model", type=Path, help="a Hugging Face folder")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=2, help="for both sides")
    parser.add_argument("--tokens", type=int, default=64, help="to generate")
    parser.add_argument("--checks", nargs="+", choices=CHECKS, help="by default all, but speed only with --model")
    args = parser.parse_args()
    os.environ.update(OMP_NUM_THREADS=str(args.threads), TOKENIZERS_PARALLELISM="false")
    torch.set_num_threads(args.threads)
    torch.set_grad_enabled(False)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    print(f"transformers {transformers.__version__}, PyTorch {torch.__version__}")

    with tempfile.TemporaryDirectory() as work:
        folder = args.model or Path(work) / "model"
        if not args.model:
            make_model(folder)
        model, tokenizer = load_model(folder, args.device), transformers.AutoTokenizer.from_pretrained(folder)
        comparison = Comparison(args.program, folder, Path(work), args.device, args.tokens, model, tokenizer)
        checks = dict(zip(CHECKS, [check_tokens, check_logits, check_finetune, check_speed], strict=True))
        results = [checks[name](comparison) for name in args.checks or (CHECKS if args.model else CHECKS[:-1])]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
