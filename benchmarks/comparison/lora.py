"""PyTorch's way to give each row its own LoRA adapter: gather the rows' matrices, and multiply with bmm."""

from collections.abc import Callable

import torch

from .works import Work


def gather_and_bmm(
    x: torch.Tensor, y: torch.Tensor, a: torch.Tensor, b: torch.Tensor, adapters: torch.Tensor
) -> torch.Tensor:
    """a is [adapters, parts, rank, width] and b is [adapters, parts, width, rank]. The parts share two products."""
    shrunk = torch.bmm(a.index_select(0, adapters).flatten(1, 2), x.unsqueeze(2)).view(-1, a.shape[2], 1)
    expanded = torch.bmm(b.index_select(0, adapters).flatten(0, 1), shrunk)
    return y + expanded.view_as(y)


def lora_step(work: Work, compiled: bool, device: str) -> Callable[[], None]:
    """In each layer, a packed QKV projection and the output's."""
    layers, rows, width, rank, count = work.model_sizes
    dtype = torch.float32 if device == "cpu" else torch.bfloat16

    def normal(*shape: int) -> torch.Tensor:
        return torch.randn(shape, dtype=dtype, device=device)

    x, qkv = normal(rows, width), normal(rows, 3 * width)
    adapters = torch.arange(rows, device=device) * count // rows
    projections = [
        (y, normal(count, parts, rank, width) * width**-0.5, normal(count, parts, width, rank) * rank**-0.5)
        for _ in range(layers)
        for y, parts in ((qkv, 3), (x, 1))
    ]
    if compiled:
        torch.compiler.reset()
    apply = torch.compile(gather_and_bmm, dynamic=False, fullgraph=True) if compiled else gather_and_bmm

    def step() -> None:
        for y, a, b in projections:
            apply(x, y, a, b, adapters)

    return step
