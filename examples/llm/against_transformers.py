#!/usr/bin/env python3
"""Checks the gpt2 and llama examples against transformers, in f32: ids, logits, greedy text, fine-tuning and speed.

With no --model it needs no network: transformers initialises and saves a small model of each family.
Exits with 1 if a check fails.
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
from small_models import END, FAMILIES

TOLERANCE = 1e-3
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
    f"\u2581marked \u2581\u2581spaces{END}\u2581and <0x41> <s>bytes",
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
            sys.exit(f"{self.program.name} {command} failed: {result.stderr.decode(errors='replace')}")
        return result

    def our_greedy(self, *options: object) -> subprocess.CompletedProcess[bytes]:
        return self.run("generate", "--prompt", PROMPT, "--greedy", "--ignore-end", "--tokens", self.tokens, *options)

    def their_greedy(self) -> Any:
        ids = torch.tensor([self.tokenizer.encode(PROMPT).ids], device=self.model.device)
        self.model.generation_config.eos_token_id = None
        return self.model.generate(
            ids, attention_mask=torch.ones_like(ids), do_sample=False, max_new_tokens=self.tokens, pad_token_id=0
        )


def report(passed: bool, what: str) -> bool:
    print(f"{'ok  ' if passed else 'FAIL'} {what}", flush=True)
    return passed


def load_model(folder: Path, device: str) -> Any:
    model, found = transformers.AutoModelForCausalLM.from_pretrained(folder, output_loading_info=True)
    if found["missing_keys"] or found["mismatched_keys"]:
        sys.exit(f"transformers could not load all of {folder}: {found}")
    return model.float().to(device).eval()


def load_tokenizer(folder: Path) -> Any:
    """As tokenizer.json has it, where there is one: transformers may put its own steps in place of the file's."""
    if (folder / "tokenizer.json").exists():
        return tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    return transformers.AutoTokenizer.from_pretrained(folder).backend_tokenizer


def check_tokens(c: Comparison) -> bool:
    letters = sorted(set("".join(SAMPLES))) + [" "] * 30
    text = "\n".join([*SAMPLES, Path(__file__).read_text("utf-8"), "".join(random.Random(0).choices(letters, k=50000))])
    (c.work / "samples.txt").write_bytes(text.encode())
    ours = [int(word) for word in c.run("tokenize", "--text", c.work / "samples.txt").stdout.split()]
    theirs = c.tokenizer.encode(text).ids
    return report(ours == theirs, f"token ids: {len(ours)} against {len(theirs)}")


def legible(text: str) -> str:
    """Decoders differ in the space before the first word, and in what they make of bytes that are not UTF-8."""
    return text.partition("\ufffd")[0].strip() if "\ufffd" in text else text.strip()


def check_logits(c: Comparison) -> bool:
    text = c.our_greedy("--logits", c.work / "logits.npy").stdout.decode(errors="replace").removesuffix("\n")
    ids = c.their_greedy()
    theirs = c.model(ids[:, :-1]).logits[0].cpu().numpy()
    error = numpy.abs(numpy.load(c.work / "logits.npy") - theirs).max()
    close = report(bool(error <= TOLERANCE), f"logits at {len(theirs)} positions differ by at most {error:.1e}")
    same_ids = [int(word) for word in c.our_greedy("--ids").stdout.split()] == ids[0].tolist()
    expected = c.tokenizer.decode(ids[0].tolist(), skip_special_tokens=False)
    return (
        report(same_ids and legible(text) == legible(expected), f"greedy text of {c.tokens} tokens: {text[:90]!r}")
        and close
    )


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


def compare(args: argparse.Namespace, folder: Path, work: Path) -> bool:
    model = load_model(folder, args.device)
    name = "gpt2" if model.config.model_type == "gpt2" else "llama"
    program = args.build / "examples" / name / name
    comparison = Comparison(program, folder, work, args.device, args.tokens, model, load_tokenizer(folder))
    checks = dict(zip(CHECKS, [check_tokens, check_logits, check_finetune, check_speed], strict=True))
    wanted = args.checks or (CHECKS if args.model else CHECKS[:-1])
    results = [checks[check](comparison) for check in wanted if check != "finetune" or name == "gpt2"]
    return all(results)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path(__file__).parents[2] / "build", help="the build folder")
    parser.add_argument("--model", type=Path, help="a Hugging Face folder")
    parser.add_argument("--families", nargs="+", choices=FAMILIES, default=FAMILIES, help="to make, with no --model")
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

    results = []
    for source in [args.model] if args.model else args.families:
        print(f"{source}:")
        with tempfile.TemporaryDirectory() as work:
            folder = args.model or Path(work) / "model"
            if not args.model:
                torch.manual_seed(0)
                FAMILIES[source](folder)
            results.append(compare(args, folder, Path(work)))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
