"""Makes Tensor's operators, and the methods that follow a pattern."""

from __future__ import annotations

import numbers
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec

from . import _tensor
from ._aliasing import become
from ._dtype import DType
from ._library import number
from ._promotion import HALVES, kind, promoted
from .errors import AutogradError, DTypeError, ShapeError

if TYPE_CHECKING:
    from ._tensor import Tensor

_Arguments = ParamSpec("_Arguments")

_OF_BOOLS = {"nf_add": "nf_logical_or", "nf_mul": "nf_logical_and"}


def _unary(name: str) -> Callable[[Tensor], Tensor]:
    return lambda x: _tensor.apply(name, x)


def _real(name: str) -> Callable[[Tensor], Tensor]:
    """A function of one tensor whose result is a float, also for integers."""
    return lambda x: _tensor.apply(name, *promoted([x], to_float=True))


def _product(name: str) -> Callable[[Tensor, Tensor], Tensor]:
    """As in PyTorch, its operands are not promoted."""
    return lambda a, b: _tensor.apply(name, a, b)


def _binary(name: str, *, to_float: bool = False) -> Callable[[Tensor, Tensor], Tensor]:
    return lambda a, b: _tensor.apply(name, *promoted([a, b], to_float=to_float))


def _of_tensors(name: str, a: Tensor, b: Tensor) -> Tensor:
    x, y = promoted([a, b], to_float=name == "nf_div")
    converts_scalar = (x is not a and not a.ndim) or (y is not b and not b.ndim)
    if converts_scalar and x.dtype in HALVES and name in ("nf_mul", "nf_div"):  # a loss scale need not fit in a half
        return _tensor.apply(name, a.to(DType.float32), b.to(DType.float32)).to(x.dtype)
    return _tensor.apply(_OF_BOOLS.get(name, name) if x.dtype == DType.bool else name, x, y)


def _operator(name: str, reflected: str = "") -> Callable[[Tensor, Tensor | float], Tensor]:
    """With a tensor or a number on the other side. reflected is the op for a number on the left."""

    def run(x: Tensor, other: Any) -> Any:
        other = number(other)
        if isinstance(other, numbers.Integral) and abs(int(other)) > 2**53 and x.dtype == DType.int64:
            other = _tensor.tensor(other, x.dtype, device=x._context)  # a double would round it
        if isinstance(other, _tensor.Tensor):
            return _of_tensors(name, other, x) if reflected else _of_tensors(name, x, other)
        if isinstance(other, numbers.Real):
            return _tensor.apply(f"{reflected or name}_scalar", *promoted([x, other], to_float=name == "nf_div"))
        if hasattr(other, "__dlpack__"):
            raise TypeError("a tensor and another library's array do not mix; use neuralforge.tensor or from_dlpack")
        return NotImplemented

    return run


def _check_unshared(x: Tensor, result: Tensor) -> None:
    """Autograd does not follow writes, so a result that needs gradients replaces x, unseen by a view or a graph."""
    if x._captured != result._captured or (x._memory and (x._memory.lent or len(x._memory.views) > 1)):
        raise AutogradError(
            "an in-place operation whose result needs gradients cannot write to a tensor that shares its memory; "
            "write x = x + y, and put parts together with cat, stack or where"
        )


def _fitted(x: Tensor, result: Tensor) -> Tensor:
    if result.shape != x.shape:
        raise ShapeError(f"a result of shape {result.shape} cannot be written into {x.shape}; write x = x + y")
    if result.dtype != x.dtype and kind(result.dtype) > kind(x.dtype):
        raise DTypeError(f"a result of {result.dtype.name} cannot be written into {x.dtype.name}; write x = x + y")
    return result.to(x.dtype)


def _written(
    method: Callable[Concatenate[Tensor, _Arguments], Tensor],
) -> Callable[Concatenate[Tensor, _Arguments], Tensor]:
    """The in-place form of a method, such as add_."""

    def run(x: Tensor, /, *arguments: _Arguments.args, **options: _Arguments.kwargs) -> Tensor:
        result = _fitted(x, method(x, *arguments, **options))
        if not result.requires_grad or isinstance(x, _tensor.Parameter):
            return x.copy_(result)
        _check_unshared(x, result)
        return become(x, result)

    return run


def _method(operator: Callable[[Tensor, Tensor | float], Tensor]) -> Callable[[Tensor, Tensor | float], Tensor]:
    """An operator under a name, where Python would not turn NotImplemented into an error."""

    def run(x: Tensor, other: Tensor | float) -> Tensor:
        result = operator(x, other)
        if result is NotImplemented:
            raise TypeError(f"expected a tensor or a number, and got {type(other).__name__}")
        return result

    return run


def _converted(dtype: DType) -> Callable[[Tensor], Tensor]:
    return lambda x: x.to(dtype)


def _in_place(operator: Callable[[Tensor, Tensor | float], Tensor]) -> Callable[[Tensor, Tensor | float], Tensor]:
    def run(x: Tensor, other: Tensor | float) -> Tensor:
        result = operator(x, other)
        if result is NotImplemented:
            return result  # type: ignore[no-any-return]
        result = _fitted(x, result)
        if not result.requires_grad or isinstance(x, _tensor.Parameter):
            return x.copy_(result)
        _check_unshared(x, result)
        x.__class__ = _tensor.ReplacedTensor
        return result

    return run


def _tensors(x: Tensor, *others: Any) -> list[Any]:
    """x and the others, with numbers made tensors, in their result type. None stays None."""
    x, *rest = promoted([x, *others])
    return [x, *(None if each is None else x._like(each) for each in rest)]


def _bitwise(name: str) -> Callable[[Tensor, Tensor | float], Tensor]:
    return lambda x, other: _tensor.apply(name, *_tensors(x, other))


def _reflected(name: str) -> Callable[[Tensor, float], Tensor]:
    return lambda x, other: _tensor.apply(name, *_tensors(x, other)[::-1])
