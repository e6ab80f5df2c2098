"""PyTorch's type promotion: the dtype that an op's operands are converted to, since C takes one."""

from __future__ import annotations

import numbers
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from . import _modes, _tensor
from ._dtype import STORED_ONLY, DType
from ._library import number

if TYPE_CHECKING:
    from ._tensor import Tensor

HALVES = (DType.float16, DType.bfloat16)
_FLOATS = (*HALVES, DType.float32, DType.float64)
_ORDER = (DType.bool, DType.uint8, DType.int32, DType.int64, *_FLOATS)


def kind(dtype: DType) -> int:
    """Bools, integers and floats, in ascending order."""
    return 2 if dtype.is_floating_point else int(dtype != DType.bool)


def _of_number(value: numbers.Real) -> DType:
    return DType.bool if isinstance(value, bool) else DType.int64 if isinstance(value, int) else DType.float32


def _widest(dtypes: set[DType]) -> DType:
    return max(dtypes | {DType.float32} if dtypes.issuperset(HALVES) else dtypes, key=_ORDER.index)


def result_type(*operands: Any) -> DType:
    """The highest kind among the operands. Tensors with axes set its width, else tensors without, else numbers."""
    classes: tuple[set[DType], ...] = (set(), set(), set())
    for each in map(number, operands):
        if isinstance(each, _tensor.Tensor):
            if each.dtype in STORED_ONLY:  # which no op converts unasked
                return each.dtype
            classes[0 if each.ndim else 1].add(each.dtype)
        elif isinstance(each, numbers.Real):
            classes[2].add(_of_number(each))
    return max((_widest(dtypes) for dtypes in classes if dtypes), key=kind, default=DType.float32)


def promoted(operands: Iterable[Any], *, to_float: bool = False) -> list[Any]:
    """The operands, with the tensors among them in their result type. With to_float, that is float32 for integers."""
    operands = list(operands)
    dtypes = {each.dtype for each in operands if isinstance(each, _tensor.Tensor)}
    if dtypes.issubset(_FLOATS) and (len(dtypes) < 2 or _modes.current()[1]):  # under autocast, C converts floats
        return operands
    if not dtypes.isdisjoint(STORED_ONLY):
        return operands
    dtype = result_type(*operands)
    if to_float and not dtype.is_floating_point:
        dtype = DType.float32
    return [each.to(dtype) if isinstance(each, _tensor.Tensor) else each for each in operands]


def converted(source: Tensor, dtype: DType) -> Tensor:
    """The source of an assignment, in the destination's dtype."""
    return source if source.dtype in STORED_ONLY or dtype in STORED_ONLY else source.to(dtype)
