"""Cases for creation, views, pointwise ops, reductions and indexing."""

import math
import operator
from collections.abc import Callable
from typing import Any

import neuralforge as nf
import torch
from differential import ANY, FLOATS, NUMBERS, Draw, Trial, add, case

# ---- Creation ----


@case(NUMBERS, "zeros", "ones", "full", "eye", "arange", "linspace")
def creation(d: Draw, name: str) -> Trial:
    start = d.randint(0, 9)
    arguments = {
        "full": (d.dims(), d.scalar()),
        "eye": (d.randint(0, 9), d.randint(0, 9)),
        "arange": (start, start + d.randint(0, 40), d.choice((1, 3, 0.25 if d.is_float else 2))),
        "linspace": (start, d.randint(0, 40), d.randint(0, 30) if d.is_float else d.choice((1, 2, 5, 9, 17))),
    }.get(name, (d.dims(),))
    dtype = torch.float64 if d.is_float else getattr(torch, d.dtype)
    return Trial(
        [],
        lambda _: getattr(nf, name)(*arguments, dtype=nf.DType[d.dtype], device=d.device),
        lambda: getattr(torch, name)(*arguments, dtype=dtype),
    )


@case(ANY)
def empty(d: Draw) -> Trial:
    def fill(_: Any, x: nf.Tensor) -> nf.Tensor:
        made = nf.empty(x.shape, dtype=x.dtype, device=d.device)
        made.copy_(x)
        return made

    return Trial([d.tensor(d.dims(), grad=False)], fill, lambda x: x, exact=True)


# ---- Views and copies ----


def method(name: str, *arguments: Any, **options: Any) -> Callable[..., Any]:
    return lambda _, x, *others: getattr(x, name)(*others, *arguments, **options)


@case(ANY)
def cast(d: Draw) -> Trial:
    target = d.choice(ANY)
    x = d.tensor(d.dims(), low=0 if target == "uint8" else None, scale=4)
    theirs = torch.float64 if target in FLOATS else getattr(torch, target)
    return Trial([x], lambda _, x: x.to(nf.DType[target]), lambda x: x.to(theirs), float_result=target)


@case(
    ANY,
    "clone",
    "contiguous",
    "detach",
    "diagonal",
    "reshape",
    "transpose",
    "permute",
    "squeeze",
    "unsqueeze",
    "flip",
    "tril",
    "triu",
    "split",
    "roll",
    "repeat",
    "unfold",
)
def rearrangement(d: Draw, name: str) -> Trial:
    dims = d.dims(2)
    arguments = {
        "reshape": (d.sample([*dims[2:], dims[0] * dims[1]], len(dims) - 1),),
        "transpose": (d.axis(dims), d.axis(dims)),
        "permute": (d.sample(range(len(dims)), len(dims)),),
        "squeeze": (d.axis(dims),),
        "unsqueeze": (d.axis([*dims, 1]),),
        "flip": (d.axes(dims),),
        "tril": (d.randint(-4, 4),),
        "triu": (d.randint(-4, 4),),
        "roll": d.choice(((d.randint(-9, 9),), ([d.randint(-9, 9), 1], [d.axis(dims), d.axis(dims)]))),
        "repeat": ([d.choice((0, 2, 2, 3, *[1] * 6)) for _ in range(len(dims) + d.chance())],),
        "unfold": (lambda axis: (axis, d.randint(0, min(dims[axis], 5)), d.randint(1, 3)))(d.axis(dims)),
        "split": (lambda axis: (dims[axis] // 3 + 1, axis))(d.axis(dims)),
    }.get(name, ())
    return Trial([d.tensor(dims, special=True)], method(name, *arguments), exact=True)


@case(ANY)
def expand(d: Draw) -> Trial:
    dims = d.dims()
    return Trial([d.tensor(d.broadcastable(dims))], method("expand", dims), exact=True)


def _key(d: Draw, dims: list[int], distinct: bool) -> Callable[[Any], tuple[Any, ...]]:
    """Slices, numbers, None, an ellipsis and at most one tensor, which the given function converts."""
    items: list[Any] = []
    for length in dims[: d.randint(0, len(dims))]:
        bound = lambda length=length: d.choice((None, d.randint(-length - 2, length + 2)))  # noqa: E731
        options: list[Any] = [slice(bound(), bound(), d.randint(1, 3)), slice(None), d.randrange(-length, length)]
        if not any(isinstance(item, torch.Tensor) for item in items):
            picks = d.sample(range(length), min(length, 3)) if distinct else d.choices(range(-length, length), k=4)
            options += [torch.tensor(picks), torch.tensor([picks]), torch.tensor(d.values.random(length) < 0.5)]
        items.append(d.choice(options))
    if len(dims) < 6 and d.chance(0.3):
        items.insert(d.randint(0, len(items)), None)
    items += [...] * d.chance(0.3)
    return lambda convert: tuple(convert(item) if isinstance(item, torch.Tensor) else item for item in items)


@case(ANY, "getitem", "setitem")
def subscript(d: Draw, name: str) -> Trial:
    dims, value = d.dims(0, 3, empty=False), d.scalar()
    key = _key(d, dims, distinct=name == "setitem")
    source = d.tensor(torch.empty(dims)[key(lambda t: t)].shape, grad=False)

    def run(m: Any, x: Any, source: Any) -> Any:
        at = key(lambda t: nf.tensor(t.numpy(), device=d.device) if m.is_ours else t)
        if name == "getitem":
            return x[at]
        filled, copied = x.detach().clone(), x.detach().clone()
        filled[at], copied[at] = value, source
        return filled, copied

    return Trial([d.tensor(dims), source], run, exact=True)


@case(ANY, "cat", "stack")
def join(d: Draw, name: str) -> Trial:
    dims = d.dims(1)
    axis = d.axis(dims) if name == "cat" else d.axis([*dims, 1])
    parts = []
    for _ in range(d.randint(1, 3)):
        parts.append(d.tensor(dims))
        if name == "cat":
            dims[axis] = d.randint(0, 5)
    return Trial(parts, lambda m, *parts: getattr(m.top, name)(parts, axis), exact=True)


@case(NUMBERS)
def pad(d: Draw) -> Trial:
    mode, dims = d.choice(("constant", "reflect", "replicate")), [2, 2, d.randint(4, 7), d.randint(4, 9)]
    pads, value = [d.randint(-1, 3) for _ in range(4)], d.scalar() if mode == "constant" else 0
    return Trial([d.tensor(dims)], lambda m, x: m.F.pad(x, pads, mode, value), exact=True)


# ---- Pointwise ----


def unary(d: Draw, name: str, low: float | None) -> Trial:
    return Trial([d.tensor(d.dims(), low=low, special=True, scale=2)], method(name))


for _dtypes, _low, _names in (
    (NUMBERS, None, "abs sign floor ceil round trunc relu __neg__"),
    (FLOATS, None, "exp sin cos erf sigmoid tanh atan sinh cosh asinh exp2 expm1 erfc"),
    (FLOATS, 0.1, "log log1p log2 log10 sqrt rsqrt"),
    (FLOATS, 1.1, "acosh"),
    (ANY[len(FLOATS) :], None, "__invert__"),
    (ANY, None, "isnan isinf isfinite logical_not"),
):
    for _name in _names.split():
        add(_name.strip("_"), _dtypes, unary, _name, _low)


def binary(d: Draw, name: str, side: str) -> Trial:
    """side says where the Python number stands, if there is one."""
    dims, number = d.dims(), d.scalar()
    run = getattr(operator, name, None) or (lambda a, b: getattr(a, name)(b))
    lows = {"pow": (0.25, None if d.is_float else 0), "truediv": (None, 0.25)}.get(name, (None, None))
    a, b = (d.tensor(d.broadcastable(dims), low=low, special=True) for low in lows)
    if side == "right":
        return Trial([a], lambda _, x: run(x, number or name == "truediv" or 0))
    if side == "left":
        return Trial([b], lambda _, x: run(abs(number) if name == "pow" else number, x))
    return Trial([a, b], lambda _, a, b: run(a, b))


for _name, _dtypes in {"add": NUMBERS, "sub": NUMBERS, "mul": NUMBERS, "pow": NUMBERS, "truediv": FLOATS}.items():
    add(_name, _dtypes, binary, _name, "")
    add(f"{_name}_scalar", _dtypes, binary, _name, "right")
    add(f"r{_name}_scalar", _dtypes, binary, _name, "left")
for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    add(_name, ANY, binary, _name, "")
    add(f"{_name}_scalar", ANY, binary, _name, "right")
for _name in ("minimum", "maximum", "logical_and", "logical_or", "logical_xor"):
    add(_name, ANY, binary, _name, "")


for _name in ("atan2", "logaddexp"):
    add(_name, FLOATS, binary, _name, "")
for _name in ("and_", "or_", "xor"):
    add(_name.rstrip("_"), ANY[len(FLOATS) :], binary, _name, "")


@case(FLOATS, "tan", "asin", "acos", "atanh")
def within_one(d: Draw, name: str) -> Trial:
    return Trial([d.operand(d.dims(), d.dtype, lambda lengths: d.values.uniform(-0.95, 0.95, lengths))], method(name))


@case(NUMBERS[len(FLOATS) :], "lshift", "rshift")
def shift(d: Draw, name: str) -> Trial:
    dims = d.dims()
    operands = [d.tensor(dims), d.integers(d.broadcastable(dims), -2, 70, d.dtype)]
    return Trial(operands, lambda _, a, b: getattr(operator, name)(a, b))


def division(d: Draw, name: str, by_number: bool) -> Trial:
    """Eighths, so that no dtype rounds a quotient across a whole number."""
    dims, signs = d.dims(), (1,) if d.dtype == "uint8" else (1, -1)

    def numbers(least: int, most: int) -> Callable[[list[int]], Any]:
        return lambda shape: (
            d.values.integers(least, most, shape) * d.values.choice(signs, shape) / (1 + 7 * d.is_float)
        )

    def run(m: Any, a: Any, b: Any = numbers(1, 9)([]).item()) -> Any:  # noqa: B008
        b = b if d.is_float or not by_number else int(b)
        if name.endswith("_divide") and not m.is_ours:
            return a.div(b, rounding_mode=name.removesuffix("_divide"))
        return getattr(a, name)(b)

    operands = [d.operand(dims, d.dtype, numbers(0, 40)), d.operand(d.broadcastable(dims), d.dtype, numbers(1, 9))]
    return Trial(operands[: 2 - by_number], run, exact=True)


for _name in ("floor_divide", "trunc_divide", "remainder", "fmod"):
    add(_name, NUMBERS, division, _name, False)
    add(f"{_name}_scalar", NUMBERS, division, _name, True)


@case(NUMBERS)
def nan_to_num(d: Draw) -> Trial:
    d.has_special = True
    return Trial([d.tensor(d.dims(), special=True)], method("nan_to_num", *(d.scalar() for _ in range(3))), exact=True)


@case(NUMBERS)
def clamp_tensor(d: Draw) -> Trial:
    dims, sides = d.dims(), d.choice((["min"], ["max"], ["min", "max"]))

    def reference(x: torch.Tensor, *bounds: torch.Tensor) -> torch.Tensor:
        """At a bound the gradient goes to x, on which PyTorch's versions differ."""
        for side, bound in zip(sides, bounds, strict=True):
            x = torch.where(x.isnan() | (x >= bound if side == "min" else x <= bound), x, bound)
        return x

    operands = [d.tensor(dims, special=True), *(d.tensor(d.broadcastable(dims), special=True) for _ in sides)]
    return Trial(
        operands, lambda _, x, *bounds: x.clamp(**dict(zip(sides, bounds, strict=True))), reference, exact=True
    )


@case(NUMBERS)
def clamp(d: Draw) -> Trial:
    bounds = {side: d.scalar() for side in d.choice((["min"], ["max"], ["min", "max"]))}

    def reference(x: torch.Tensor) -> torch.Tensor:
        """The gradient passes at a bound, on which PyTorch's versions differ."""
        clamped = x.detach().clamp(**bounds)
        within = (x >= bounds.get("min", x)) & (x <= bounds.get("max", x))
        return torch.where(within, x, clamped)

    return Trial([d.tensor(d.dims(), special=True, scale=2)], method("clamp", **bounds), reference, exact=True)


@case(ANY)
def where(d: Draw) -> Trial:
    dims = d.dims()
    operands = [d.integers(d.broadcastable(dims), 0, 2, "bool"), d.tensor(dims), d.tensor(d.broadcastable(dims))]
    return Trial(operands, lambda m, *operands: m.top.where(*operands), exact=True)


@case(ANY)
def masked_fill(d: Draw) -> Trial:
    dims = d.dims()
    operands = [d.tensor(dims, special=True), d.integers(d.broadcastable(dims), 0, 2, "bool")]
    return Trial(operands, method("masked_fill", d.scalar()), exact=True)


# ---- Reductions ----


def reduction(d: Draw, name: str) -> Trial:
    dims = d.dims(1, empty=name in ("sum", "mean", "any", "all", "logsumexp"))
    options = {"dim": d.axes(dims) if name == "logsumexp" or d.chance(0.8) else None, "keepdim": d.chance()}
    x, reference = d.tensor(dims, special=True), None
    if name == "var":
        count = math.prod(dims[axis] for axis in options["dim"] or range(len(dims)))
        options["correction"] = d.choice((0, 1, 2)) % count
    elif name == "norm":
        p = d.choice((0, 1, 2, 3, 1.5, math.inf, -math.inf))
        options["p"], reference = p, lambda x: torch.linalg.vector_norm(x, p, options["dim"], options["keepdim"])
    elif name in ("any", "all"):  # PyTorch gives uint8 for uint8
        reference = lambda x: getattr(x.bool(), name)(**options)  # noqa: E731
    return Trial([x], method(name, **options), reference, exact=name in ("amax", "amin"))


for _name in ("sum", "amax", "amin", "any", "all"):
    add(_name, ANY, reduction, _name)
for _name in ("mean", "var", "norm", "logsumexp"):
    add(_name, FLOATS, reduction, _name)


@case(ANY)
def prod(d: Draw) -> Trial:
    dims = d.dims(1, 3)
    options = {"dim": d.axis(dims), "keepdim": d.chance()} if d.chance(0.8) else {}
    factors = (0, *(1, -1, 1.125, 0.875) * 4)
    x = d.operand(dims, d.dtype, lambda lengths: d.values.choice(factors, lengths)) if d.is_float else d.tensor(dims)
    return Trial([x], method("prod", **options))


@case(NUMBERS, "argmax", "argmin")
def position(d: Draw, name: str) -> Trial:
    dims = d.dims(1, empty=False)
    return Trial([d.tensor(dims, special=True)], method(name, d.choice((None, d.axis(dims))), d.chance()))


def along_axis(d: Draw, name: str) -> Trial:
    dims = d.dims(1)
    return Trial([d.tensor(dims, scale=2, special=True)], method(name, d.axis(dims)))


add("softmax", FLOATS, along_axis, "softmax")
add("log_softmax", FLOATS, along_axis, "log_softmax")
add("cumsum", ANY, along_axis, "cumsum")


# ---- Sorting and indexing ----


@case(ANY, "sort", "topk")
def order(d: Draw, name: str) -> Trial:
    dims = d.dims(1)
    axis, descending = d.axis(dims), d.chance()
    k = dims[axis] if name == "sort" else d.randint(0, dims[axis])
    return Trial(
        [d.tensor(dims, special=True)],
        method("sort", axis, descending) if name == "sort" else method("topk", k, axis, descending),
        # torch.topk orders ties as it likes.
        lambda x: [each.narrow(axis, 0, k) for each in x.sort(dim=axis, descending=descending, stable=True)],
        exact=True,
    )


@case(ANY)
def unique(d: Draw) -> Trial:
    return Trial(
        [d.tensor(d.dims(1), grad=False)],
        lambda _, x: nf.unique(x, return_inverse=True, return_counts=True),
        lambda x: x.unique(True, True, True),
        exact=True,
    )


@case(NUMBERS, "gather", "scatter_add", "index_select")
def by_index(d: Draw, name: str) -> Trial:
    dims = d.dims(1, empty=False)
    axis, shape = d.axis(dims), [d.randint(1, length) for length in dims]
    shape[axis] = d.randint(1, 6)
    operands = [d.tensor(dims), d.integers([shape[axis]] if name == "index_select" else shape, 0, dims[axis])]
    operands += [d.tensor(shape)] * (name == "scatter_add")
    return Trial(operands, lambda m, x, at, *src: getattr(x, name)(axis, at if m.is_ours else at.long(), *src))


@case(ANY)
def scatter(d: Draw) -> Trial:
    dims = d.dims(1, empty=False)
    axis = d.axis(dims)
    # Where an index repeats, either library may keep any of the values.
    at = torch.tensor(d.values.random(dims)).argsort(axis).narrow(axis, 0, d.randint(1, dims[axis]))
    return Trial(
        [d.tensor(dims), d.tensor(at.shape)],
        lambda m, x, src: x.scatter(axis, nf.tensor(at.numpy(), device=d.device) if m.is_ours else at, src),
        exact=True,
    )


def scatter_reduce(d: Draw, how: str) -> Trial:
    dims, with_self = d.dims(1, 3, empty=False), d.chance()
    axis, shape = d.axis(dims), [d.randint(1, length) for length in dims]
    shape[axis] = d.randint(0, 7)
    special = how in ("amax", "amin")
    operands = [d.tensor(dims, special=special), d.integers(shape, 0, dims[axis]), d.tensor(shape, special=special)]
    return Trial(
        operands,
        lambda m, x, at, src: x.scatter_reduce(axis, at if m.is_ours else at.long(), src, how, include_self=with_self),
    )


for _name in ("sum", "prod", "mean", "amax", "amin"):
    add(f"scatter_reduce_{_name}", NUMBERS[:-1] if _name == "mean" else NUMBERS, scatter_reduce, _name)


@case(ANY)
def nonzero(d: Draw) -> Trial:
    d.has_ties = True
    return Trial([d.tensor(d.dims(), special=True, scale=0.5)], method("nonzero"))


@case(ANY, "index", "index_put", "index_put_add")
def by_several(d: Draw, name: str) -> Trial:
    """One of the tensors may be a mask. No place repeats in a write, where either library may keep any value."""
    dims = [d.randint(2, 5) for _ in range(d.randint(2, 4))]
    axes = d.sample(range(len(dims)), d.randint(1 + (name == "index"), len(dims)))
    mask = torch.tensor(d.values.random(dims[axes[0]]) < 0.6)
    entries: list[Any] = [None] * (max(axes) + 1)
    entries[axes[0]] = d.choice((mask, mask.nonzero()[:, 0] - len(mask)))
    shape = [2] * (name != "index_put" and d.chance()) + [int(mask.sum())]
    for axis in axes[1:]:
        entries[axis] = torch.tensor(d.values.integers(-dims[axis], dims[axis], d.broadcastable(shape) or [1]))
    selected = torch.ops.aten.index(torch.empty(dims), entries).shape

    def run(m: Any, x: Any, values: Any) -> Any:
        at = [nf.tensor(t.numpy(), device=d.device) if m.is_ours and t is not None else t for t in entries]
        if name == "index":
            return x[tuple(slice(None) if t is None else t for t in at)]
        return (nf.Tensor.index_put if m.is_ours else torch.ops.aten.index_put)(x, at, values, name == "index_put_add")

    return Trial([d.tensor(dims), d.tensor(d.broadcastable(selected) if d.chance(0.8) else [])], run)


@case(("int32", "int64"))
def one_hot(d: Draw) -> Trial:
    classes = d.randint(1, 9)
    return Trial(
        [d.integers(d.dims(), 0, classes, d.dtype)], lambda m, x: m.F.one_hot(x if m.is_ours else x.long(), classes)
    )
