#!/usr/bin/env python3
"""Trains GPT-2 here and in PyTorch, from the same weights on the same batches, and compares the losses.

The tokens are the bytes of the project's own sources. Exits with 1 if the last losses differ by more than 1%.
"""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path
from statistics import mean

import torch
from comparison import networks, steps

ROOT = Path(__file__).resolve().parents[1]
sys.path.append(str(ROOT / "python"))

import neuralforge as nf  # noqa: E402

LR, BETAS, WEIGHT_DECAY, WARMUP_STEPS, MAX_GRAD_NORM = 3e-4, (0.9, 0.95), 0.1, 50, 1.0
TOLERANCE = 0.01

Trainer = Callable[[torch.Tensor, torch.Tensor], float]  # does a step on inputs and targets, and gives its loss


class OurGPT(nf.nn.Module):
    def __init__(self, layers: int, width: int, length: int, vocabulary: int) -> None:
        self.tokens, self.positions = nf.nn.Embedding(vocabulary, width), nf.nn.Embedding(length, width)
        self.blocks = nf.nn.TransformerEncoder(
            *(layers, width, width // networks.HEAD_SIZE, 4 * width),
            dropout=0,
            activation="gelu_tanh",
            batch_first=True,
            norm_first=True,
            final_norm=True,
        )

    def forward(self, ids: nf.Tensor, targets: nf.Tensor) -> nf.Tensor:
        x = self.blocks(self.tokens(ids) + self.positions.weight, causal=True)
        return nf.functional.linear_cross_entropy(x, self.tokens.weight, None, targets)


def our_trainer(model: OurGPT) -> Trainer:
    optimizer = nf.optim.AdamW(model.parameters(), LR, BETAS, weight_decay=WEIGHT_DECAY)
    optimizer.set_schedule(warmup_steps=WARMUP_STEPS)
    optimizer.set_max_grad_norm(MAX_GRAD_NORM)

    def step(ids: torch.Tensor, targets: torch.Tensor) -> float:
        optimizer.zero_grad()
        with nf.autocast(nf.bfloat16):
            loss = model(nf.from_dlpack(ids), nf.from_dlpack(targets))
        loss.backward()
        optimizer.step()
        return float(loss)

    return step


def their_trainer(model: torch.nn.Module, device: str) -> Trainer:
    optimizer = torch.optim.AdamW(model.parameters(), LR, BETAS, weight_decay=WEIGHT_DECAY, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda done: min(1, (done + 1) / WARMUP_STEPS))

    def step(ids: torch.Tensor, targets: torch.Tensor) -> float:
        optimizer.zero_grad()
        with torch.autocast(device, torch.bfloat16):
            loss = steps.cross_entropy(model(ids), targets)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), MAX_GRAD_NORM)
        optimizer.step()
        schedule.step()
        return float(loss.detach())

    return step


def make_trainers(sizes: tuple[int, int, int, int], device: str) -> tuple[Trainer, Trainer]:
    with torch.device(device):
        theirs = networks.GPT(*sizes)
    for weight in theirs.parameters():
        if weight.ndim == 2:
            torch.nn.init.normal_(weight, std=0.02)
    nf.set_default_device(device)
    ours = OurGPT(*sizes)
    ours.load_state_dict({name: nf.from_dlpack(value) for name, value in theirs.state_dict().items()})
    return our_trainer(ours), their_trainer(theirs, device)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda", help="of both sides")
    sizes = {"steps": 200, "batch": 16, "length": 1024, "layers": 12, "width": 768, "vocabulary": steps.TRUE_VOCABULARY}
    for name, default in sizes.items():
        parser.add_argument(f"--{name}", type=int, default=default, help=" ")
    o = parser.parse_args()
    if min(getattr(o, name) for name in sizes) < 1 or o.vocabulary < 256 or o.width % networks.HEAD_SIZE:
        parser.error("sizes must be positive, the vocabulary at least 256, and the width a multiple of 64")

    torch.manual_seed(1)
    sources = bytearray().join(path.read_bytes() for path in sorted(ROOT.glob("src/**/*.[ch]")))
    windows = torch.frombuffer(sources, dtype=torch.uint8).to(o.device).long().unfold(0, o.length + 1, 1)
    trainers = make_trainers((o.layers, o.width, o.length, o.vocabulary), o.device)
    span, losses = max(o.steps // 10, 1), []
    print(f"Each loss is the mean over {span} steps.\n\n step      ours   PyTorch  difference")
    for step in range(1, o.steps + 1):
        batch = windows[torch.randint(len(windows), (o.batch,))]
        losses.append([train(batch[:, :-1].contiguous(), batch[:, 1:].contiguous()) for train in trainers])
        if step % span == 0 or step == o.steps:
            ours, theirs = map(mean, zip(*losses[-span:], strict=True))
            print(f"{step:5} {ours:9.4f} {theirs:9.4f} {ours / theirs - 1:+11.2%}", flush=True)
    return 0 if abs(ours / theirs - 1) <= TOLERANCE else 1


if __name__ == "__main__":
    sys.exit(main())
