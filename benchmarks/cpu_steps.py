#!/usr/bin/env python3
"""Compare the examples' milliseconds a step on the CPU with the same models in PyTorch. Fails above twice its time.

Each side runs alone, in turn, and the best round of each counts.
"""

import argparse
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional as F

UNTIMED = 5
LIMIT = 2.0
BATCH, CONTEXT, VOCABULARY = 16, 64, 256  # the language examples' defaults on the CPU

Model = tuple[nn.Module, Callable[[], Tensor]]  # what holds the parameters, and the loss of a batch


def mlp() -> Model:
    hidden = [layer for width in (4, 500, 500) for layer in (nn.Linear(width, 500), nn.ReLU())]
    net, x = nn.Sequential(*hidden, nn.Linear(500, 4)), torch.rand(64, 4)
    return net, lambda: F.mse_loss(net(x), x)


def cnn() -> Model:
    net = nn.Sequential()
    for inputs, outputs in ((1, 32), (32, 64), (64, 128)):
        net.extend([nn.Conv2d(inputs, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()])
        net.append(nn.MaxPool2d(2) if outputs < 128 else nn.Flatten())
    net.extend([nn.Dropout(0.4), nn.Linear(128 * 7 * 7, 10)])
    images, labels = torch.rand(128, 28, 28, 1).permute(0, 3, 1, 2), torch.randint(10, (128,))
    net.to(memory_format=torch.channels_last)  # type: ignore[call-overload, unused-ignore]
    return net, lambda: F.cross_entropy(net(images), labels)


def language(width: int, core: nn.Module, run: Callable[[Tensor], Tensor]) -> Model:
    embed, head = nn.Embedding(VOCABULARY, width), nn.Linear(width, VOCABULARY)
    ids = torch.randint(VOCABULARY, (BATCH, CONTEXT))
    return nn.ModuleList([embed, core, head]), lambda: F.cross_entropy(head(run(embed(ids))).flatten(0, 1), ids.ravel())


def lstm() -> Model:
    rnn = nn.LSTM(128, 128, 2, batch_first=True)
    return language(128, rnn, lambda x: rnn(x)[0])


def gpt() -> Model:
    block = nn.TransformerEncoderLayer(64, 4, 256, 0, nn.GELU("tanh"), batch_first=True, norm_first=True)
    blocks = nn.TransformerEncoder(block, 2, nn.LayerNorm(64), enable_nested_tensor=False)
    positions, mask = nn.Embedding(CONTEXT, 64), nn.Transformer.generate_square_subsequent_mask(CONTEXT)
    core = nn.ModuleList([positions, blocks])
    return language(64, core, lambda x: blocks(x + positions.weight, mask, is_causal=True))


MODELS = {"mlp": (mlp, 100), "cnn": (cnn, 10), "lstm": (lstm, 25), "gpt": (gpt, 25)}  # and their steps
LANGUAGE = ("lstm", "gpt")


def pytorch_ms(name: str, threads: int) -> float:
    torch.set_num_threads(threads)
    build, steps = MODELS[name]
    model, loss = build()
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
    ends = []
    for _ in range(steps):
        optimizer.zero_grad()
        torch.autograd.backward(loss())
        if name in LANGUAGE:
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        ends.append(time.perf_counter())
    return (ends[-1] - ends[UNTIMED - 1]) * 1e3 / (steps - UNTIMED)


def our_ms(examples: Path, name: str, threads: int, data: str | None) -> float:
    """Stops the program once it has given its time."""
    command = [str(examples / f"train_{name}"), "--device", "cpu", "--steps", str(MODELS[name][1])]
    if name in LANGUAGE:
        command += ["--text", __file__, "--sample", "0"]
    elif name == "cnn" and data:
        command += ["--data", data]
    environment = {**os.environ, "OMP_NUM_THREADS": str(threads)}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as program:
        for line in program.stdout or ():
            if found := re.search(r"([\d.]+) ms a step", line):
                program.terminate()
                return float(found[1])
    sys.exit(f"{command[0]} failed")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--examples", type=Path, default=Path("build/examples"), help="the folder of the programs")
    parser.add_argument("--threads", type=int, nargs="+", default=[len(os.sched_getaffinity(0))])
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--data", help="the folder of Fashion-MNIST, for train_cnn")
    args = parser.parse_args()

    print(f"{'model':6}{'threads':>8}{'ours, ms':>11}{'PyTorch, ms':>13}{'ratio':>7}")
    worst = 0.0
    for threads in args.threads:
        for name in args.models:
            rounds = [
                (our_ms(args.examples, name, threads, args.data), pytorch_ms(name, threads)) for _ in range(args.rounds)
            ]
            ours, theirs = (min(times) for times in zip(*rounds, strict=True))
            worst = max(worst, ours / theirs)
            print(f"{name:6}{threads:8}{ours:11.2f}{theirs:13.2f}{ours / theirs:7.2f}", flush=True)
    return int(worst > LIMIT)


if __name__ == "__main__":
    sys.exit(main())
