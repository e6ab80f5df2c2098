"""Functions that make a tensor from a shape, or from several tensors."""

from collections.abc import Sequence
from typing import Any

from ._aliasing import as_view_of, lend
from ._callbacks import HELD, RELEASE, hold
from ._context import Device, context, output
from ._dlpack import from_dlpack
from ._dtype import DType
from ._library import flags
from ._promotion import promoted, result_type
from ._shapes import Dims, counted, spread
from ._tensor import Tensor, apply, context_of, leaf, make, make_many, tensor
from .errors import ArgumentError


class _Filled:
    """A function such as zeros, which takes a shape, and its companion such as zeros_like."""

    def __init__(self, name: str, *values: float) -> None:
        self._name, self._values = name, values

    def __call__(
        self,
        *shape: Dims,
        size: Dims | None = None,
        dtype: DType | None = None,
        device: Device = None,
        requires_grad: bool = False,
    ) -> Tensor:
        lengths = spread(shape if size is None else (*shape, size))
        return leaf(make(context(device), self._name, dtype or DType.float32, *lengths, *self._values), requires_grad)

    def like(
        self, x: Tensor, *, dtype: DType | None = None, device: Device = None, requires_grad: bool = False
    ) -> Tensor:
        return self(x.shape, device=device or context_of(x), dtype=dtype or x.dtype, requires_grad=requires_grad)


zeros, ones, empty = _Filled("nf_zeros"), _Filled("nf_ones"), _Filled("nf_empty")
rand, randn = _Filled("nf_uniform", 0, 1), _Filled("nf_normal", 0, 1)
zeros_like, ones_like, empty_like, rand_like, randn_like = zeros.like, ones.like, empty.like, rand.like, randn.like


def full(
    shape: Dims,
    value: float | None = None,
    *,
    fill_value: float | None = None,
    dtype: DType | None = None,
    device: Device = None,
    requires_grad: bool = False,
) -> Tensor:
    """fill_value is PyTorch's name for value."""
    value = fill_value if value is None else value
    if value is None:
        raise TypeError("full needs a value")
    return leaf(make(context(device), "nf_full", dtype or result_type(value), *counted(shape), value), requires_grad)


def full_like(x: Tensor, fill_value: float, *, dtype: DType | None = None, device: Device = None) -> Tensor:
    return x.new_full(x.shape, fill_value, dtype=dtype, device=device)


def as_tensor(data: Any, dtype: DType | None = None, device: Device = None) -> Tensor:
    """A tensor as it is, where it can stay so, and a copy of anything else."""
    return data.to(device, dtype) if isinstance(data, Tensor) else tensor(data, dtype, device=device)


def from_numpy(array: Any) -> Tensor:
    """A tensor on the array's memory."""
    return from_dlpack(array)


def from_pointer(
    address: int,
    shape: Dims,
    dtype: DType,
    *,
    owner: object,
    strides: Sequence[int] | None = None,
    device: Device = None,
    read_only: bool = False,
) -> Tensor:
    """A tensor on memory of the device, which it keeps `owner` alive for. Strides count elements."""
    lengths, rank = counted(shape)
    if strides is not None and len(strides) != rank:
        raise ArgumentError(f"from_pointer: {len(strides)} strides were given for {rank} axes")
    user, chosen = hold(owner), flags(SHARE_READ_ONLY=read_only)
    try:
        return lend(make(context(device), "nf_wrap", dtype, lengths, rank, strides, address, RELEASE, user, chosen))
    except Exception:
        HELD.pop(user, None)
        raise


def is_tensor(value: object) -> bool:
    return isinstance(value, Tensor)


def eye(
    n: int, m: int | None = None, *, dtype: DType = DType.float32, device: Device = None, requires_grad: bool = False
) -> Tensor:
    return leaf(make(context(device), "nf_eye", dtype, n, n if m is None else m), requires_grad)


def arange(
    start: float,
    end: float | None = None,
    step: float = 1,
    *,
    dtype: DType | None = None,
    device: Device = None,
    requires_grad: bool = False,
) -> Tensor:
    bounds = (0, start, step) if end is None else (start, end, step)
    return leaf(make(context(device), "nf_arange", dtype or result_type(*bounds), *bounds), requires_grad)


def linspace(
    start: float,
    end: float,
    steps: int,
    *,
    dtype: DType = DType.float32,
    device: Device = None,
    requires_grad: bool = False,
) -> Tensor:
    return leaf(make(context(device), "nf_linspace", dtype, start, end, steps), requires_grad)


def randint(
    low: int = 0,
    high: Dims | None = None,
    shape: Dims | None = None,
    *,
    size: Dims | None = None,
    dtype: DType = DType.int64,
    device: Device = None,
) -> Tensor:
    """randint(low, high, shape) or randint(high, shape). size is PyTorch's name for shape."""
    shape = size if shape is None else shape
    if shape is None and isinstance(high, Sequence):
        high, shape = None, high
    if shape is None:
        raise TypeError("randint needs a shape, as in randint(10, (2, 3))")
    bounds = (0, low) if high is None else (low, high)
    return make(context(device), "nf_randint", dtype, *counted(shape), *bounds)


def normal(mean: Tensor | float, std: Tensor | float, size: Dims | None = None, *, device: Device = None) -> Tensor:
    if size is not None:
        return make(context(device), "nf_normal", DType.float32, *counted(size), mean, std)
    both = mean + std
    if not isinstance(both, Tensor):
        raise TypeError("normal needs a size, or a tensor for the mean or the deviation")
    return (randn_like(both) * std + mean).detach()


def bernoulli(probabilities: Tensor) -> Tensor:
    wide = probabilities.detach().to(DType.float64 if probabilities.dtype == DType.float64 else DType.float32)
    return (rand_like(wide) < wide).to(probabilities.dtype)


def multinomial(weights: Tensor, num_samples: int, replacement: bool = False) -> Tensor:
    return Tensor.multinomial(weights, num_samples, replacement)


def randperm(n: int, *, dtype: DType = DType.int64, device: Device = None) -> Tensor:
    return make(context(device), "nf_randperm", dtype, n)


def _first(what: str, tensors: Sequence[Tensor]) -> Tensor:
    if not len(tensors):
        raise ArgumentError(f"{what}: there must be at least one tensor")
    return tensors[0]


def cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    return make(context_of(_first("cat", tensors)), "nf_concat", promoted(tensors), len(tensors), dim)


def stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    return make(context_of(_first("stack", tensors)), "nf_stack", promoted(tensors), len(tensors), dim)


def hstack(tensors: Sequence[Tensor]) -> Tensor:
    return cat([each if each.ndim else each[None] for each in tensors], int(_first("hstack", tensors).ndim > 1))


def vstack(tensors: Sequence[Tensor]) -> Tensor:
    return cat([each if each.ndim > 1 else each.reshape(1, each.numel()) for each in tensors])


def meshgrid(*tensors: Any, indexing: str = "ij") -> tuple[Tensor, ...]:
    vectors = list(tensors[0] if len(tensors) == 1 and isinstance(tensors[0], Sequence) else tensors)
    if indexing not in ("ij", "xy") or any(each.ndim > 1 for each in vectors):
        raise ArgumentError('meshgrid takes vectors, and the indexing "ij" or "xy"')
    shape = [each.numel() for each in vectors]
    grids = [each.reshape(shape[i], *[1] * (len(shape) - i - 1)).expand(shape) for i, each in enumerate(vectors)]
    return tuple(each.transpose(0, 1) if indexing == "xy" and len(grids) > 1 else each for each in grids)


def einsum(equation: str, *operands: Tensor) -> Tensor:
    result = make(context_of(_first("einsum", operands)), "nf_einsum", equation, operands, len(operands))
    return as_view_of(operands[0], result) if len(operands) == 1 else result


def where(condition: Tensor, a: Tensor | float | None = None, b: Tensor | float | None = None) -> Any:
    """a where the condition holds and b elsewhere or, with neither, the positions where it holds."""
    if a is None and b is None:
        return condition.nonzero(as_tuple=True)
    if a is None or b is None:
        raise TypeError("where takes both a and b, or neither")
    dtype, home = result_type(a, b), context_of(condition)
    sides = (each if isinstance(each, Tensor) else full((), each, dtype=dtype, device=home) for each in (a, b))
    return apply("nf_where", condition, *promoted(sides))


def unique(x: Tensor, *, return_inverse: bool | None = None, return_counts: bool | None = None) -> Any:
    """The distinct elements in ascending order and, if asked, each element's position among them and their counts.

    At least one of the two options is given, so that the call shows how many results it has.
    """
    if return_inverse is None and return_counts is None:
        raise TypeError(
            "unique: say what it returns: return_counts=False for the values alone, "
            "or return_inverse=True, return_counts=True for all three"
        )
    outputs = tuple(output() if wanted else None for wanted in (return_inverse, return_counts))
    results = make_many(context_of(x), "nf_unique", x, outputs=outputs)
    return tuple(results) if len(results) > 1 else results[0]
