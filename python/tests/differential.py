"""Draws random operands, runs a case in both libraries, and compares results and gradients.

PyTorch runs on the CPU in float64, on operands that were rounded to the dtype under test.
"""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import neuralforge as nf
import numpy as np
import torch

FLOATS = ("float32", "bfloat16", "float64", "float16")
NUMBERS = (*FLOATS, "int32", "int64", "uint8")
ANY = (*NUMBERS, "bool")

# The error allowed, as a share of the element's size plus the tensor's. For the halves it is four roundings.
TOLERANCE = {"float64": 1e-11, "float32": 1e-5, "float16": 2e-3, "bfloat16": 1.6e-2}
SPECIAL = (math.nan, math.inf, -math.inf, 0.0, -0.0, 1.0, -1.0, 30.0, -30.0)

OURS = SimpleNamespace(top=nf, F=nf.functional, is_ours=True)
THEIRS = SimpleNamespace(top=torch, F=torch.nn.functional, is_ours=False)


@dataclass
class Operand:
    """A view of a larger array, so that it has strides and an offset. The gradient compared is the array's."""

    base: torch.Tensor
    dtype: str
    key: tuple[slice, ...]
    order: list[int]
    shape: list[int]
    differentiable: bool

    def view(self, base: Any) -> Any:
        viewed = base[self.key].permute(self.order)
        return viewed if list(viewed.shape) == self.shape else viewed.expand(self.shape)

    def __repr__(self) -> str:
        return f"{self.dtype}{self.shape} with strides {self.view(self.base).stride()}"


class Draw(random.Random):
    """The random choices of one run of a case."""

    def start(self, dtype: str, device: str) -> "Draw":
        self.dtype, self.device, self.is_float = dtype, device, dtype in FLOATS
        self.values = np.random.default_rng(self.getrandbits(64))
        self.has_ties, self.has_special = self.chance(0.25), self.chance(0.15)
        self.gradients = True
        return self

    def chance(self, p: float = 0.5) -> bool:
        return self.random() < p

    def dims(self, least_rank: int = 0, most_rank: int = 4, empty: bool = True) -> list[int]:
        if most_rank == 4 and self.chance(0.05):
            return [self.randint(1, 2) for _ in range(7)]
        dims = [self.choice((1, 2, 3, 4, 5, 8)) for _ in range(self.randint(least_rank, most_rank))]
        if dims and self.chance(0.3):
            dims[self.randrange(len(dims))] = self.choice((17, 32, 67, 130))
        if dims and empty and self.chance(0.06):
            dims[self.randrange(len(dims))] = 0
        return dims

    def broadcastable(self, dims: Sequence[int]) -> list[int]:
        kept = dims[self.randint(0, len(dims)) :] if self.chance(0.3) else dims
        return [1 if self.chance(0.2) else length for length in kept]

    def axis(self, dims: Sequence[int]) -> int:
        return self.randrange(-len(dims), len(dims))

    def axes(self, dims: Sequence[int]) -> list[int]:
        chosen = self.sample(range(len(dims)), self.randint(1, len(dims)))
        return [axis - len(dims) * self.chance() for axis in chosen]

    def scalar(self) -> float:
        """One that every dtype holds exactly."""
        return self.randint(-6, 6) / 2 if self.is_float else self.randint(0, 1 if self.dtype == "bool" else 3)

    def operand(self, dims: Sequence[int], dtype: str, fill: Callable[[list[int]], Any], grad: bool = True) -> Operand:
        plain = self.chance(0.35)
        stored = list(range(len(dims))) if plain else self.sample(range(len(dims)), len(dims))
        lengths, key = [], []
        for axis in stored:
            length = 1 if not plain and self.chance(0.07) else dims[axis]
            start, step = (0, 1) if plain or self.chance(0.6) else (self.randint(0, 1), self.randint(1, 2))
            lengths.append(start + length * step)
            key.append(slice(start, None, step))
        base = torch.as_tensor(np.array(fill(lengths))).to(getattr(torch, dtype))
        order = [stored.index(axis) for axis in range(len(dims))]
        return Operand(base, dtype, tuple(key), order, list(dims), grad and dtype in FLOATS)

    def tensor(
        self,
        dims: Sequence[int],
        *,
        low: float | None = None,
        special: bool = False,
        smooth: bool = False,
        scale: float = 1,
        grad: bool = True,
    ) -> Operand:
        """low bounds the values from below. special allows NaN and infinities, and smooth forbids ties."""
        if not self.is_float:
            least = 0 if low is not None or self.dtype in ("uint8", "bool") else -9
            return self.integers(dims, least, 2 if self.dtype == "bool" else 10, self.dtype)

        def fill(lengths: list[int]) -> Any:
            values = self.values.standard_normal(lengths)
            if self.has_ties and not smooth:
                values = np.round(values * 2) / 2
            values = values * scale if low is None else np.abs(values) * scale + low
            if special and self.has_special:
                self.gradients = False
                values = np.where(self.values.random(lengths) < 0.2, self.values.choice(SPECIAL, lengths), values)
            return values

        return self.operand(dims, self.dtype, fill, grad)

    def maybe(self, dims: Sequence[int], **how: Any) -> Operand | None:
        return self.tensor(dims, **how) if self.chance(0.7) else None

    def integers(self, dims: Sequence[int], low: int, high: int, dtype: str = "") -> Operand:
        dtype = dtype or self.choice(("int32", "int64"))
        return self.operand(dims, dtype, lambda lengths: self.values.integers(low, high, lengths))


@dataclass
class Trial:
    """run(library, *operands) is called for both libraries, unless there is a reference for PyTorch."""

    operands: Sequence[Operand | None]
    run: Callable[..., Any]
    reference: Callable[..., Any] | None = None
    float_result: str | None = None  # if it is not the dtype under test
    exact: bool = False


@dataclass
class Case:
    dtypes: Sequence[str]
    draw: Callable[[Draw], Trial]


CASES: dict[str, Case] = {}


def add(name: str, dtypes: Sequence[str], draw: Callable[..., Trial], *arguments: Any) -> None:
    assert name not in CASES
    CASES[name] = Case(dtypes, lambda d: draw(d, *arguments))


def case(dtypes: Sequence[str], *names: str) -> Callable[[Callable[..., Trial]], None]:
    """Registers a function under its own name, or under each of names, which it then receives."""

    def register(draw: Callable[..., Trial]) -> None:
        for name in names:
            add(name, dtypes, draw, name)
        if not names:
            add(draw.__name__.rstrip("_"), dtypes, draw)

    return register


def widened(x: torch.Tensor) -> torch.Tensor:
    return x.double() if x.is_floating_point() else x


def to_ours(x: torch.Tensor, device: str) -> nf.Tensor:
    dtype = nf.DType[str(x.dtype).removeprefix("torch.")]
    return nf.tensor((x.float() if x.dtype == torch.bfloat16 else x).detach().numpy(), dtype, device=device)


def compare(what: str, ours: nf.Tensor, theirs: torch.Tensor, float_dtype: str, tolerance: float) -> None:
    dtype = float_dtype if theirs.is_floating_point() else str(theirs.dtype).removeprefix("torch.")
    assert (ours.dtype.name, ours.shape) == (dtype, tuple(theirs.shape)), what
    got, expected = ours.numpy(), theirs.detach()
    if not theirs.is_floating_point():
        np.testing.assert_array_equal(got, expected.numpy(), err_msg=what)
        return
    rounded = expected.to(getattr(torch, dtype)).double()
    expected = rounded if tolerance == 0 else torch.where(rounded.isinf(), rounded, expected)
    finite = expected[expected.isfinite()]
    size = max(1.0, finite.abs().mean().item()) if len(finite) else 1.0
    np.testing.assert_allclose(got.astype(np.float64), expected.numpy(), tolerance, tolerance * size, err_msg=what)


def _as_list(results: Any) -> list[Any]:
    return list(results) if isinstance(results, (tuple, list)) else [results]


def check(name: str, seed: str, dtype: str, device: str) -> None:
    d = Draw(f"{name} {seed}").start(dtype, device)
    trial = CASES[name].draw(d)
    what = f"{name}, seed {seed!r}, on {trial.operands}"
    leaves, our_views, their_views = [], [], []
    for operand in trial.operands:
        ours = theirs = None
        if operand is not None:
            ours, theirs = to_ours(operand.base, device), widened(operand.base).clone()
            if operand.differentiable and d.gradients:
                ours, theirs = nf.Parameter(ours), theirs.requires_grad_()
                leaves.append((ours, theirs))
            ours, theirs = operand.view(ours), operand.view(theirs)
        our_views.append(ours)
        their_views.append(theirs)

    try:
        our_results = _as_list(trial.run(OURS, *our_views))
    except nf.Error as error:
        raise AssertionError(what) from error
    their_results = _as_list(trial.reference(*their_views) if trial.reference else trial.run(THEIRS, *their_views))
    tolerance = max(TOLERANCE.get(each, 0) for each in (dtype, trial.float_result))
    roots = []
    for i, (ours, theirs) in enumerate(zip(our_results, their_results, strict=True)):
        compare(f"result {i} of {what}", ours, theirs, trial.float_result or dtype, 0 if trial.exact else tolerance)
        assert ours.requires_grad or not theirs.requires_grad, f"result {i} of {what} passes no gradient on"
        if theirs.requires_grad:
            roots.append((ours, theirs))

    if not roots:
        return
    seeds = []
    for i, (ours, _) in enumerate(roots):
        weights = d.operand(ours.shape, ours.dtype.name, d.values.standard_normal)
        ours.backward(weights.view(to_ours(weights.base, device)), retain_graph=i + 1 < len(roots))
        seeds.append(weights.view(widened(weights.base)))
    gradients = torch.autograd.grad([y for _, y in roots], [x for _, x in leaves], seeds, materialize_grads=True)
    for i, ((ours, _), expected) in enumerate(zip(leaves, gradients, strict=True)):
        compare(f"gradient {i} of {what}", ours.grad, expected, dtype, 2 * tolerance)
