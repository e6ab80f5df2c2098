"""x[key] and x[key] = value, by PyTorch's rules."""

from __future__ import annotations

import math
import operator
from typing import TYPE_CHECKING, Any

import numpy as np

from . import _tensor
from ._aliasing import as_view_of
from ._composed import read_only_reshape
from ._dtype import DType
from ._library import number

if TYPE_CHECKING:
    from ._tensor import Tensor


def _as_item(x: Tensor, item: Any) -> Any:
    item = number(item)
    if isinstance(item, bool):
        raise IndexError("True and False are not indices")
    if isinstance(item, (list, np.ndarray)):
        item = _tensor.tensor(item, None if np.size(item) else DType.int64, device=x.context)
    if isinstance(item, _tensor.Tensor) and item.dtype not in (DType.int32, DType.int64, DType.bool):
        raise IndexError(f"a tensor of indices is int32, int64 or bool, and this one is {item.dtype}")
    return item


def _axes_used(item: Any) -> int:
    if item is None or item is Ellipsis:
        return 0
    return item.ndim if isinstance(item, _tensor.Tensor) and item.dtype == DType.bool else 1


def _view(x: Tensor, key: Any) -> tuple[Tensor, dict[int, Tensor]]:
    """Applies all of the key but its tensors. Gives the view, and those by their axes in the view."""
    items = [_as_item(x, item) for item in (key if isinstance(key, tuple) else (key,))]
    spare = x.ndim - sum(map(_axes_used, items))
    if spare < 0:
        raise IndexError(f"too many indices for the shape {x.shape}")
    if sum(item is Ellipsis for item in items) > 1:
        raise IndexError("an index may hold one ellipsis")
    axis, tensors = 0, {}
    for item in items:
        if item is Ellipsis:
            axis += spare
        elif item is None:
            x, axis = x.unsqueeze(axis), axis + 1
        elif isinstance(item, slice):
            start, stop, step = item.indices(x.shape[axis])
            if step < 0:
                raise ValueError("a slice's step must be positive; use flip")
            x, axis = _tensor.view("nf_slice", x, axis, start, stop, step), axis + 1
        elif isinstance(item, _tensor.Tensor):
            if item.dtype == DType.bool and x.shape[axis:][: item.ndim] != item.shape:
                raise IndexError(f"a mask of shape {item.shape} does not fit axis {axis} on of the shape {x.shape}")
            if axis in tensors:
                raise IndexError("a mask with no axes must be the only tensor in an index")
            tensors[axis], axis = item, axis + _axes_used(item)
        else:
            length, position = x.shape[axis], operator.index(item)
            if not -length <= position < length:
                raise IndexError(f"index {position} is outside an axis of length {length}")
            x = _tensor.view("nf_slice", x, axis, position % length, position % length + 1, 1).squeeze(axis)
    return x, tensors


def _entries(tensors: dict[int, Tensor]) -> list[Tensor | None]:
    """As nf_index takes them."""
    entries: list[Tensor | None] = []
    covered = 0
    for axis, index in tensors.items():
        entries += [*[None] * (axis - covered), index]
        covered = axis + _axes_used(index)
    return entries


def _positions(index: Tensor, length: int) -> Tensor:
    """A vector of positions that count from the start. A mask is read on the host, so it waits for the device."""
    if index.dtype == DType.bool:
        return _tensor.tensor(np.flatnonzero(index.numpy()), device=index.context)
    return _tensor.apply("nf_where", index < 0, index + length, index).flatten()


def _first_scalar(tensors: dict[int, Tensor]) -> tuple[dict[int, Tensor], dict[int, Tensor]] | None:
    """Among several indices, one of rank 0 acts as an int does, before the rest. Gives it, and the rest after it."""
    for axis, index in tensors.items():
        if len(tensors) > 1 and index.ndim == 0 and index.dtype != DType.bool:
            return {axis: index}, {other - (other > axis): each for other, each in tensors.items() if other != axis}
    return None


def read(x: Tensor, key: Any) -> Tensor:
    return _read(*_view(x, key))


def _read(x: Tensor, tensors: dict[int, Tensor]) -> Tensor:
    if parted := _first_scalar(tensors):
        scalar, rest = parted
        return _read(_read(x, scalar), rest)
    if len(tensors) != 1:
        entries = _entries(tensors)
        return _tensor.apply("nf_index", x, entries, len(entries)) if entries else x
    ((axis, index),) = tensors.items()
    end = axis + _axes_used(index)
    before, length, after = x.shape[:axis], math.prod(x.shape[axis:end]), x.shape[end:]
    picked = x.reshape(*before, length, *after).index_select(axis, _positions(index, length))
    if index.dtype == DType.bool or index.ndim == 1:
        return picked
    if not index.ndim:  # which in PyTorch gives a view
        return as_view_of(x, read_only_reshape(picked, [*before, *after]))
    return picked.reshape([*before, *index.shape, *after])


def write(x: Tensor, key: Any, value: Tensor) -> None:
    _write(*_view(x, key), value)


def _write(x: Tensor, tensors: dict[int, Tensor], value: Tensor) -> None:
    if parted := _first_scalar(tensors):
        scalar, rest = parted
        part = _read(x, scalar).clone()
        _write(part, rest, value)
        _write(x, scalar, part)
        return
    if len(tensors) != 1:
        x.copy_(x.index_put(_entries(tensors), value) if tensors else value)
        return
    ((axis, index),) = tensors.items()
    end = axis + _axes_used(index)
    before, length, after = x.shape[:axis], math.prod(x.shape[axis:end]), x.shape[end:]
    positions = _positions(index, length)
    flat = [*before, len(positions), *after]
    value = value.expand(flat if index.dtype == DType.bool else [*before, *index.shape, *after]).reshape(flat)
    # Merging a mask's axes need not give a view, so such a write goes through a copy.
    target = x if end == axis + 1 else x.reshape(*before, length, *after).clone()
    x.context._call("nf_assign_at", target, axis, positions, value)
    if target is not x:
        x.copy_(target.reshape(x.shape))
