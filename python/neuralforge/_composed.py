"""PyTorch's tensor methods that are a line or two over the library's ops. Tensor has each as a method."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from . import _tensor
from ._dtype import DType
from ._operators import _tensors
from ._shapes import Dims, counted, spread
from .errors import ArgumentError, ShapeError

if TYPE_CHECKING:
    from ._tensor import Tensor


class Selection(NamedTuple):
    """Values, and their positions along an axis."""

    values: Tensor
    indices: Tensor


def axis(what: str, x: Tensor, dim: int) -> int:
    """dim, counted from the start."""
    rank = x.ndim or 1
    if not -rank <= dim < rank:
        raise ShapeError(f"{what}: the shape {x.shape} has no axis {dim}")
    return dim % rank


# ---- Shapes ----


def flatten(x: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    start, end, shape = axis("flatten", x, start_dim), axis("flatten", x, end_dim) + 1, x.shape
    if start >= end:
        raise ShapeError(f"flatten: start_dim, {start_dim}, comes after end_dim, {end_dim}")
    return x.reshape([*shape[:start], math.prod(shape[start:end]), *shape[end:]])


def unflatten(x: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    dim = axis("unflatten", x, dim)
    return x.reshape([*x.shape[:dim], *sizes, *x.shape[dim + 1 :]])


def squeeze(x: Tensor, dim: Dims | None = None) -> Tensor:
    if dim is not None and not isinstance(dim, Sequence):
        return _tensor.view("nf_squeeze", x, dim)
    for each in sorted(range(x.ndim) if dim is None else {axis("squeeze", x, each) for each in dim}, reverse=True):
        x = _tensor.view("nf_squeeze", x, each)
    return x


def view(x: Tensor, *shape: Dims) -> Tensor:
    """It takes any strides. Unless x is contiguous the result may be a copy, and so is read-only."""
    if any(isinstance(each, DType) for each in shape):
        raise TypeError("view takes a shape, and cannot reinterpret the bytes as another dtype")
    return x.reshape(*shape) if x.is_contiguous() else read_only_reshape(x, spread(shape)[0] or [])


def read_only_reshape(x: Tensor, shape: Sequence[int]) -> Tensor:
    """For where PyTorch gives a view, so that no write is lost in a copy."""
    return _tensor.view("nf_reshape", x, *counted(shape))


def ravel(x: Tensor) -> Tensor:
    return x.contiguous().reshape(-1)


def view_as(x: Tensor, other: Tensor) -> Tensor:
    return x.view(other.shape)


def reshape_as(x: Tensor, other: Tensor) -> Tensor:
    return x.reshape(other.shape)


def expand_as(x: Tensor, other: Tensor) -> Tensor:
    return x.expand(other.shape)


def t(x: Tensor) -> Tensor:
    if x.ndim > 2:
        raise ShapeError(f"t: the shape {x.shape} has more than two axes; use transpose")
    return x.T


def movedim(x: Tensor, source: int, destination: int) -> Tensor:
    order = list(range(x.ndim))
    order.insert(axis("movedim", x, destination), order.pop(axis("movedim", x, source)))
    return x.permute(order)


def narrow(x: Tensor, dim: int, start: int, length: int) -> Tensor:
    size = x.size(dim)
    first = start + size if start < 0 else start
    if not 0 <= first <= first + length <= size:
        raise ShapeError(f"narrow: {length} elements from {start} on do not fit an axis of length {size}")
    return _tensor.view("nf_slice", x, dim, first, first + length, 1)


def select(x: Tensor, dim: int, index: int) -> Tensor:
    return x[(*[slice(None)] * axis("select", x, dim), index)]


def chunk(x: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    if chunks < 1:
        raise ArgumentError(f"chunk: chunks is {chunks}, and must be at least 1")
    return tuple(x.split(-(-x.size(dim) // chunks) or [0] * chunks, dim))


def unbind(x: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    return tuple(part.squeeze(dim) for part in x.split(1, dim)) if x.size(dim) else ()


def tile(x: Tensor, *dims: Dims) -> Tensor:
    counts = spread(dims)[0] or []
    return x.repeat([1] * (x.ndim - len(counts)) + counts)


def repeat_interleave(x: Tensor, repeats: int, dim: int | None = None) -> Tensor:
    if not isinstance(repeats, int):
        raise TypeError("repeat_interleave takes one count for all the elements, as an int")
    if dim is None:
        x, dim = x.flatten(), 0
    dim = axis("repeat_interleave", x, dim)
    counts = [1] * (x.ndim + 1)
    counts[dim + 1] = repeats
    return x.unsqueeze(dim + 1).repeat(counts).flatten(dim, dim + 1)


def diagonal(x: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """Read-only."""
    pair = [axis("diagonal", x, dim1), axis("diagonal", x, dim2)]
    rest = x.permute([each for each in range(x.ndim) if each not in pair] + pair)
    rest = rest[..., offset:] if offset >= 0 else rest[..., -offset:, :]
    side = min(rest.shape[-2:])
    return read_only_reshape(rest[..., :side, :side], [*rest.shape[:-2], side * side])[..., :: side + 1]


def diag(x: Tensor, diagonal: int = 0) -> Tensor:
    if x.ndim == 2:
        return x.diagonal(diagonal).clone()
    if x.ndim != 1:
        raise ShapeError(f"diag: the shape is {x.shape}, and must have one axis or two")
    square = x.expand(len(x), len(x)).tril().triu()
    right, down = max(diagonal, 0), max(-diagonal, 0)
    return _tensor.apply("nf_pad", square, [right, down, down, right], 4, 0, 0)


# ---- New tensors, with another's dtype and device ----


def new_tensor(x: Tensor, data: Any, *, dtype: DType | None = None, device: Any = None) -> Tensor:
    return _tensor.tensor(data, dtype or x.dtype, device=device or x.context)


def of_type(x: Tensor, dtype: DType) -> Tensor:
    return x.to(dtype)


def new_full(x: Tensor, size: Dims, fill_value: float, *, dtype: DType | None = None, device: Any = None) -> Tensor:
    where = _tensor.context(device or x.context)
    return _tensor.make(where, "nf_full", dtype or x.dtype, *counted(size), fill_value)


def new_zeros(x: Tensor, *size: Dims, dtype: DType | None = None, device: Any = None) -> Tensor:
    return new_full(x, spread(size)[0] or [], 0, dtype=dtype, device=device)


def new_ones(x: Tensor, *size: Dims, dtype: DType | None = None, device: Any = None) -> Tensor:
    return new_full(x, spread(size)[0] or [], 1, dtype=dtype, device=device)


# ---- Arithmetic ----


def add(x: Tensor, other: Tensor | float, *, alpha: float = 1) -> Tensor:
    return x + (other if alpha == 1 else other * alpha)


def sub(x: Tensor, other: Tensor | float, *, alpha: float = 1) -> Tensor:
    return x - (other if alpha == 1 else other * alpha)


def div(x: Tensor, other: Tensor | float, *, rounding_mode: str | None = None) -> Tensor:
    if rounding_mode not in (None, "floor", "trunc"):
        raise ArgumentError(f'div: rounding_mode is {rounding_mode!r}, and must be None, "floor" or "trunc"')
    return x / other if not rounding_mode else x // other if rounding_mode == "floor" else x.trunc_divide(other)


def addcmul(x: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: float = 1) -> Tensor:
    return add(x, tensor1 * tensor2, alpha=value)


def addcdiv(x: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: float = 1) -> Tensor:
    return add(x, tensor1 / tensor2, alpha=value)


def lerp(x: Tensor, end: Tensor, weight: Tensor | float) -> Tensor:
    return x + (end - x) * weight


def square(x: Tensor) -> Tensor:
    return x * x


def reciprocal(x: Tensor) -> Tensor:
    return 1 / x


def clamp_min(x: Tensor, min: Tensor | float) -> Tensor:
    return x.clamp(min=min)


def clamp_max(x: Tensor, max: Tensor | float) -> Tensor:
    return x.clamp(max=max)


def where(x: Tensor, condition: Tensor, other: Tensor | float) -> Tensor:
    return _tensor.apply("nf_where", condition, *_tensors(x, other))


def _product(what: str, a: Tensor, b: Tensor, ranks: tuple[int, int]) -> tuple[Tensor, Tensor]:
    if (a.ndim, b.ndim) != ranks or a.shape[:-2] != b.shape[:-2]:
        raise ShapeError(f"{what}: the shapes {a.shape} and {b.shape} do not fit; matmul broadcasts")
    return a, b


def mm(x: Tensor, mat2: Tensor) -> Tensor:
    return _tensor.Tensor.matmul(*_product("mm", x, mat2, (2, 2)))


def bmm(x: Tensor, mat2: Tensor) -> Tensor:
    return _tensor.Tensor.matmul(*_product("bmm", x, mat2, (3, 3)))


def mv(x: Tensor, vec: Tensor) -> Tensor:
    return _tensor.Tensor.matmul(*_product("mv", x, vec, (2, 1)))


def outer(x: Tensor, vec2: Tensor) -> Tensor:
    _product("outer", x, vec2, (1, 1))
    return x.unsqueeze(1) * vec2


# ---- Comparisons and reductions ----


def isclose(x: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Tensor:
    same = (x == other) | (x.isnan() & other.isnan()) if equal_nan else x == other
    x, other = (each.detach().to(DType.float64) for each in (x, other))
    gap = (x - other).abs()
    return same | (gap.isfinite() & (gap <= other.abs() * rtol + atol))


def allclose(x: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> bool:
    return bool(isclose(x, other, rtol, atol, equal_nan).all())


def equal(x: Tensor, other: Tensor) -> bool:
    return x.shape == other.shape and bool((x == other).all())


def _extreme(x: Tensor, dim: int, keepdim: bool, indices: Tensor) -> Selection:
    values = x.gather(dim, indices)  # so that the first of a tie gets the whole gradient
    return Selection(values, indices) if keepdim else Selection(values.squeeze(dim), indices.squeeze(dim))


def largest(x: Tensor, dim: Tensor | int | None = None, keepdim: bool = False) -> Any:
    """max: of all the elements, of x and another tensor, or along an axis, with the indices."""
    if dim is None or isinstance(dim, _tensor.Tensor):
        return x.amax() if dim is None else x.maximum(dim)
    return _extreme(x, dim, keepdim, x.argmax(dim, True))


def smallest(x: Tensor, dim: Tensor | int | None = None, keepdim: bool = False) -> Any:
    """min, in the same three forms."""
    if dim is None or isinstance(dim, _tensor.Tensor):
        return x.amin() if dim is None else x.minimum(dim)
    return _extreme(x, dim, keepdim, x.argmin(dim, True))


def std(
    x: Tensor, dim: Dims | None = None, unbiased: bool = True, keepdim: bool = False, *, correction: float | None = None
) -> Tensor:
    variance = x.var(dim, unbiased, keepdim, correction=correction)
    flat = variance == 0  # where PyTorch's gradient is 0, and that of the root is infinite
    return variance.masked_fill(flat, 1).sqrt().masked_fill(flat, 0)


def count_nonzero(x: Tensor, dim: Dims | None = None) -> Tensor:
    return (x != 0).sum(dim)


def argsort(x: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = True) -> Tensor:
    return x.sort(dim, descending).indices
