"""The tensor. Its methods have PyTorch's names, and the semantics that the C headers give."""

from __future__ import annotations

import ctypes
import math
import sys
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, Literal, NoReturn

import numpy as np

from . import _composed, _dlpack, _indexing
from ._aliasing import Memory, as_view_of, become, lend, memory_of
from ._callbacks import Calling
from ._composed import Selection
from ._context import Context, Device, DeviceName, output
from ._context import context as context
from ._dtype import FLOAT8, DType
from ._library import CONSTANTS, Handle, choice, flags, invoke, number, raw
from ._module_view import View
from ._operators import (
    _binary,
    _bitwise,
    _converted,
    _in_place,
    _method,
    _operator,
    _product,
    _real,
    _reflected,
    _tensors,
    _unary,
    _written,
)
from ._promotion import converted, promoted
from ._shapes import Dims, Size, counted, spread
from .errors import AutogradError, DTypeError, ShapeError

PRINT_OPTIONS: list[Any] = [None]  # an nf_format_opts


def wrap(where: Context, pointer: int) -> Tensor:
    tensor = Tensor.__new__(Tensor)
    tensor.__dict__.update(_pointer=pointer, _context=where, _captured=where._capturing)
    return tensor


def make_many(where: Context, name: str, *arguments: Any, outputs: tuple[Any, ...] = ()) -> list[Tensor]:
    return [wrap(where, pointer) for pointer in where._results(name, *arguments, outputs=outputs)]


def make(where: Context, name: str, *arguments: Any) -> Tensor:
    return wrap(where, where._results(name, *arguments)[0])


def context_of(x: Tensor) -> Context:
    if not isinstance(x, Tensor):
        raise TypeError(f"expected a neuralforge tensor, and got {type(x).__name__}")
    return x._context


def apply(name: str, x: Tensor, *arguments: Any) -> Tensor:
    """An op runs in the context of its first tensor."""
    return make(context_of(x), name, x, *arguments)


def view(name: str, x: Tensor, *arguments: Any) -> Tensor:
    """apply, for an op whose result may share x's memory."""
    return as_view_of(x, apply(name, x, *arguments))


def placement(arguments: Sequence[Any]) -> tuple[Context | None, DType | None]:
    """The device and the dtype that the arguments of `to` name, in any order."""
    where = dtype = None
    for each in arguments:
        if isinstance(each, Tensor):
            where, dtype = each._context, each.dtype
        elif isinstance(each, DType):
            dtype = each
        elif isinstance(each, (Context, str)):
            where = context(each)
        elif each is not None:
            raise TypeError(f"to: expected a neuralforge dtype, device or tensor, and got {each!r}")
    return where, dtype


def cuda_name(device: int | str | None) -> str:
    return "cuda" if device is None else device if isinstance(device, str) else f"cuda:{device}"


def apply_pair(name: str, x: Tensor, *arguments: Any) -> tuple[Tensor, Tensor]:
    first, second = make_many(context_of(x), name, x, *arguments, outputs=(output(),))
    return first, second


def _holds_float64(data: Any) -> bool:
    """Whether any part of nested lists is a float64 by its own dtype, as Python's floats are not."""
    if hasattr(data, "dtype"):
        return str(data.dtype).endswith("float64")
    return isinstance(data, Sequence) and any(type(each) is not float and _holds_float64(each) for each in data)


def leaf(x: Tensor, requires_grad: bool) -> Tensor:
    return Parameter(x) if requires_grad else x


def tensor(data: Any, dtype: DType | None = None, *, device: Device = None, requires_grad: bool = False) -> Tensor:
    """A copy of a number, nested lists, or a NumPy or PyTorch array. Python's floats become float32."""
    if requires_grad:
        return Parameter(tensor(data, dtype, device=device))
    if hasattr(data, "detach") and hasattr(data, "__dlpack__"):  # NumPy reads neither a GPU nor every dtype
        source = data.detach() if isinstance(data, Tensor) else _dlpack.from_dlpack(data.detach().cpu())
        return make(context(device), "nf_to_device", source.to(dtype))
    array = np.asarray(data)
    if dtype is None:
        name = array.dtype.name
        if name == "float64" and not hasattr(data, "dtype") and not _holds_float64(data):
            name = "float32"
        if name not in DType.__members__:
            raise DTypeError(f"tensor: there is no dtype {name}; pass dtype= to convert")
        dtype = DType[name]
    if dtype in FLOAT8:  # which only the CPU casts
        return make(context(device), "nf_to_device", tensor(array, DType.float64, device="cpu").to(dtype))
    if dtype == DType.bfloat16:
        return tensor(array, DType.float64, device=device).to(dtype)
    array = np.asarray(number(data), dtype=DType(dtype).name, order="C")
    return make(context(device), "nf_from_host", dtype, *counted(array.shape), array.ctypes.data, array.nbytes)


class Tensor(Handle):
    """An array on a device. Make one with neuralforge.tensor, zeros, randn, from_dlpack and the like."""

    _c_type, _c_free = "nf_tensor", "nf_release"
    _settable: ClassVar[tuple[str, ...]] = ("data", "requires_grad")
    _reserved = ("grad",)
    _remedy = "set values with copy_() under no_grad(), and make a leaf with Parameter()"
    _context: Context
    _captured = False  # whether a capture made it
    _memory: Memory | None = None  # until it has a view
    __array_ufunc__ = None  # so that a NumPy scalar on the left leaves the operator to this class

    def __init__(self, *_: object) -> None:
        raise TypeError("make a tensor with neuralforge.tensor(data)")

    # ---- Questions ----

    def _per_axis(self, name: str) -> tuple[int, ...]:
        values = (ctypes.c_int64 * CONSTANTS["NF_MAX_DIMS"])()
        return tuple(values[: raw(name)(self._pointer, values, len(values))])

    @property
    def shape(self) -> Size:
        return Size(self._per_axis("nf_shape"))

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]

    def dim(self) -> int:
        return self.ndim

    @property
    def ndim(self) -> int:
        return int(raw("nf_shape")(self._pointer, None, 0))

    @property
    def dtype(self) -> DType:
        return DType(raw("nf_tensor_dtype")(self._pointer))

    @property
    def device(self) -> DeviceName:
        return self._context.device

    @property
    def context(self) -> Context:
        return self._context

    @property
    def requires_grad(self) -> bool:
        return bool(raw("nf_needs_grad")(self._pointer))

    @requires_grad.setter
    def requires_grad(self, on: bool) -> None:
        if not isinstance(on, bool):
            raise AttributeError(f"requires_grad is given {on!r}; it takes True or False")
        self.requires_grad_(on)

    def requires_grad_(self, requires_grad: bool = True) -> Tensor:
        """Makes this a Parameter. A Parameter is thawed or frozen."""
        if requires_grad == self.requires_grad:
            return self
        if not requires_grad:
            raise AutogradError("only a Parameter can be frozen; use detach()")
        if self._memory and self._memory.lent:
            raise AutogradError("a layer or another library shares this tensor's memory; use Parameter(x), a copy")
        become(self, Parameter(self)).__class__ = Parameter
        return self

    @property
    def is_leaf(self) -> bool:
        return isinstance(self, Parameter) or not self.requires_grad

    @property
    def is_cuda(self) -> bool:
        return self.device.startswith("cuda")

    def is_floating_point(self) -> bool:
        return self.dtype.is_floating_point

    def is_contiguous(self) -> bool:
        shape = self.shape
        return all(shape[i] == 1 or step == math.prod(shape[i + 1 :]) for i, step in enumerate(self.stride()))

    def stride(self, dim: int | None = None) -> Any:
        strides = self._per_axis("nf_strides")
        return strides if dim is None else strides[dim]

    def element_size(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.numel() * self.dtype.itemsize

    def numel(self) -> int:
        return int(raw("nf_numel")(self._pointer))

    ndimension, nelement = dim, numel

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("a tensor of rank 0 has no length")
        return self.shape[0]

    def __repr__(self) -> str:
        with self._context._lock:
            options = PRINT_OPTIONS[0]
            text = ctypes.create_string_buffer(self._context._call("nf_format", self, None, 0, options) + 1)
            self._context._call("nf_format", self, text, len(text), options)
        return text.value.decode()

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec or not self.ndim else str(self)

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        if not self.is_leaf:
            raise AutogradError("only a leaf can be copied; use clone() or detach()")
        return self.clone()

    # ---- Data in and out ----

    def _read(self) -> np.ndarray[Any, Any]:
        if self.dtype in FLOAT8:
            return make(context("cpu"), "nf_to_device", self).to(DType.float32)._read()
        if self.dtype == DType.bfloat16:
            return self.detach().to(DType.float32)._read()
        array = np.empty(self.shape, self.dtype.name)
        self._context._call("nf_read", self, array.ctypes.data, array.nbytes)
        return array

    def numpy(self) -> np.ndarray[Any, Any]:
        """A copy on the host, read-only because a write would miss the tensor. bfloat16 and float8 become float32.

        numpy.array(x) is a writable copy, and numpy.from_dlpack(x) shares the memory.
        """
        array = self._read()
        array.flags.writeable = False
        return array

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        if copy is False:
            raise ValueError("this always copies; use numpy.from_dlpack to share the memory")
        return np.asarray(self._read() if copy else self.numpy(), dtype)

    def tolist(self) -> Any:
        return self._read().tolist()

    def item(self) -> Any:
        if self.numel() != 1:
            raise ShapeError(f"item: the shape is {self.shape}, and must have one element")
        return self._read().item()

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __index__(self) -> int:
        if self.is_floating_point() or self.numel() != 1:
            raise TypeError("only a tensor of one integer can stand for an int")
        return int(self)

    def data_ptr(self, *, write: bool = False, host: bool = False) -> int:
        """The first element's address, for work on the context's stream or, with `host`, on the host at once.

        Ask again after any other use of the tensor, and say whether you will write.
        """
        return self._context._call("nf_host_data" if host else "nf_device_data", self, flags(DATA_WRITE=write)) or 0

    def prefetch(self, *, to_host: bool = False) -> None:
        """Queues a move of unified memory to the device, or to the host."""
        self._context._call("nf_prefetch", self, flags(PREFETCH_TO_HOST=to_host))

    def pin_memory(self, device: Device = "auto") -> Tensor:
        """A copy on the CPU, which `device` reads and writes without the host's help: see non_blocking."""
        where = context(device)
        pinned = wrap(context("cpu"), where._results("nf_pinned", self.dtype, *counted(self.shape))[0])
        memory_of(pinned).pinned_for = where.device
        return pinned.copy_(self.detach())

    def _is_pinned_for(self, where: Context) -> bool:
        is_pinned = self._memory is not None and self._memory.pinned_for == where.device
        return is_pinned and where.device != "cpu" and self.is_contiguous()

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        return _dlpack.export(self, stream, max_version, dl_device, copy)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _dlpack.device_code(self.device)

    def to(
        self,
        target: DType | Device | Tensor = None,
        dtype: DType | None = None,
        *,
        device: Device = None,
        non_blocking: bool = False,
        copy: bool = False,
    ) -> Tensor:
        """In another dtype, or on another device or context. It is the tensor itself if nothing changes."""
        where, dtype = placement((target, dtype, device))
        x = self
        if where and where is not x._context:
            if non_blocking and x._is_pinned_for(where):
                x = make(where, "nf_empty", x.dtype, *counted(x.shape)).copy_(x, True)
            else:
                if where.device == "cpu" and "cuda" in x.device:
                    x._context.synchronize()  # unlike the copy, this also clears the source context's fault
                x = make(where, "nf_to_device", x)
        if dtype and dtype != x.dtype:
            x = apply("nf_cast", x, dtype)
        return x.clone() if copy and x is self else x

    def cpu(self) -> Tensor:
        return self if self.device == "cpu" else self.to("cpu")

    def cuda(self, device: int | str | None = None, non_blocking: bool = False) -> Tensor:
        return self if self.is_cuda and device is None else self.to(cuda_name(device), non_blocking=non_blocking)

    def type_as(self, other: Tensor) -> Tensor:
        return self.to(other.dtype if other.device == self.device else other)

    def copy_(self, source: Any, non_blocking: bool = False) -> Tensor:
        """Overwrites the elements with source, broadcast. Only a copy to or from pinned memory is non-blocking."""
        if isinstance(source, np.ndarray) and (source.shape, source.dtype) == (self.shape, self.dtype.name):
            source = np.asarray(source, order="C")
            self._context._call("nf_write", self, source.ctypes.data, source.nbytes)
            return self
        source = converted(self._like(source), self.dtype)
        if source.device != self.device:
            host, other = (self, source) if self.device == "cpu" else (source, self)
            if non_blocking and host._is_pinned_for(other._context) and host.shape == other.shape:
                other._context._call("nf_copy_async", self, source)
                return self
            source = source.to(self._context)
        self._context._call("nf_assign", self, source)
        return self

    def fill_(self, value: Tensor | float) -> Tensor:
        return self.copy_(value)

    def zero_(self) -> Tensor:
        return self.copy_(0)

    def uniform_(self, a: float = 0, b: float = 1) -> Tensor:
        return self.copy_(make(self._context, "nf_uniform", self.dtype, *counted(self.shape), a, b))

    def normal_(self, mean: float = 0, std: float = 1) -> Tensor:
        return self.copy_(make(self._context, "nf_normal", self.dtype, *counted(self.shape), mean, std))

    def _like(self, value: Any) -> Tensor:
        fits_double = isinstance(value, float) or (isinstance(value, int) and abs(value) <= 2**53)
        if fits_double and self._context._capturing:  # where nothing can be uploaded
            return make(self._context, "nf_full", self.dtype, *counted(()), value)
        return value if isinstance(value, Tensor) else tensor(value, self.dtype, device=self._context)

    def backward(self, gradient: Tensor | None = None, retain_graph: bool = False) -> None:
        """Adds this tensor's gradient to that of every Parameter that it depends on."""
        with Calling():
            self._context._call("nf_backward", self, gradient, flags(BACKWARD_RETAIN=retain_graph))

    # ---- Indexing, views and copies ----

    def __getitem__(self, key: Any) -> Tensor:
        return _indexing.read(self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        _indexing.write(self, key, converted(self._like(value), self.dtype))

    def __iter__(self) -> Iterator[Tensor]:
        return (self[i] for i in range(len(self)))

    def __contains__(self, value: Tensor | float) -> bool:
        return bool(self.eq(value).any())

    clone = _unary("nf_clone")

    def detach(self) -> Tensor:
        return view("nf_detach", self)

    @property
    def data(self) -> Tensor:
        """The same as detach()."""
        result = self.detach()
        result.__dict__["_data_of"] = weakref.ref(self)
        return result

    @data.setter
    def data(self, value: Tensor) -> None:
        owner = getattr(value, "_data_of", None)
        if owner is None or owner() is not self:  # as it is after `p.data -= step`
            raise AttributeError("a tensor's memory cannot be replaced; use data.copy_()")

    def contiguous(self) -> Tensor:
        return self if self.is_contiguous() else self.clone()

    def reshape(self, *shape: Dims) -> Tensor:
        return view("nf_reshape_writable", self, *spread(shape))

    def expand(self, *shape: Dims) -> Tensor:
        return view("nf_expand", self, *spread(shape))

    def permute(self, *dims: Dims) -> Tensor:
        return view("nf_permute", self, *spread(dims))

    def flip(self, *dims: Dims) -> Tensor:
        return apply("nf_flip", self, *spread(dims))

    def roll(self, shifts: Dims, dims: Dims | None = None) -> Tensor:
        return apply("nf_roll", self, *counted(shifts), *counted(dims))

    def repeat(self, *counts: Dims) -> Tensor:
        return apply("nf_repeat", self, *spread(counts))

    def unfold(self, dimension: int, size: int, step: int) -> Tensor:
        """A copy, where PyTorch gives a view. It is read-only, since a write would miss this tensor."""
        return as_view_of(self, apply("nf_contiguous", apply("nf_sliding_windows", self, dimension, size, step)))

    def transpose(self, dim0: int, dim1: int) -> Tensor:
        return view("nf_transpose", self, dim0, dim1)

    @property
    def T(self) -> Tensor:
        return self.permute(range(self.ndim)[::-1])

    @property
    def mT(self) -> Tensor:
        return self.transpose(-2, -1)

    def unsqueeze(self, dim: int) -> Tensor:
        return view("nf_unsqueeze", self, dim)

    def split(self, size: Dims, dim: int = 0) -> list[Tensor]:
        """Views of these lengths, or of one length with a shorter last."""
        if not isinstance(size, Sequence):
            if size < 1:
                raise ShapeError(f"split: the size is {size}, and must be at least 1")
            length = invoke("nf_dim", self, dim)
            size = [min(size, length - start) for start in range(0, length, size)] or [0]
        parts = make_many(self._context, "nf_split", self, dim, *counted(size), outputs=(output(len(size)),))
        return [as_view_of(self, part) for part in parts]

    def tril(self, diagonal: int = 0) -> Tensor:
        return apply("nf_tril", self, diagonal)

    def triu(self, diagonal: int = 0) -> Tensor:
        return apply("nf_triu", self, diagonal)

    def gather(self, dim: int, index: Tensor) -> Tensor:
        return apply("nf_gather", self, dim, index)

    def index_select(self, dim: int, index: Tensor) -> Tensor:
        return apply("nf_index_select", self, dim, index)

    def scatter(self, dim: int, index: Tensor, src: Tensor | float) -> Tensor:
        return apply("nf_scatter", self, dim, index, self._like(src))

    def scatter_add(self, dim: int, index: Tensor, src: Tensor) -> Tensor:
        return apply("nf_scatter_add", self, dim, index, src)

    def scatter_reduce(self, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True) -> Tensor:
        words = {word: "NF_SCATTER_" + word.lstrip("a").upper() for word in ("sum", "prod", "mean", "amax", "amin")}
        op, chosen = choice("reduce", reduce, **words), flags(SCATTER_EXCLUDE_SELF=not include_self)
        return apply("nf_scatter_reduce", self, dim, index, src, op, chosen)

    def index_put(self, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool = False) -> Tensor:
        return apply("nf_index_put_add" if accumulate else "nf_index_put", self, list(indices), len(indices), values)

    def nonzero(self, *, as_tuple: bool = False) -> Any:
        positions = apply("nf_nonzero", self)
        return positions.unbind(1) if as_tuple else positions

    def masked_select(self, mask: Tensor) -> Tensor:
        shape = np.broadcast_shapes(self.shape, mask.shape)
        return self.expand(shape)[mask.expand(shape)]

    flatten, unflatten, squeeze, t = _composed.flatten, _composed.unflatten, _composed.squeeze, _composed.t
    view, expand_as, broadcast_to, swapaxes = _composed.view, _composed.expand_as, expand, transpose
    view_as, reshape_as, ravel = _composed.view_as, _composed.reshape_as, _composed.ravel
    movedim, narrow, select = _composed.movedim, _composed.narrow, _composed.select
    chunk, unbind, diag, diagonal = _composed.chunk, _composed.unbind, _composed.diag, _composed.diagonal
    tile, repeat_interleave = _composed.tile, _composed.repeat_interleave
    new_tensor, new_full, new_ones = _composed.new_tensor, _composed.new_full, _composed.new_ones
    new_zeros = new_empty = _composed.new_zeros

    # ---- Pointwise ----

    __add__, __radd__ = _operator("nf_add"), _operator("nf_add", "nf_add")
    __sub__, __rsub__ = _operator("nf_sub"), _operator("nf_sub", "nf_rsub")
    __mul__, __rmul__ = _operator("nf_mul"), _operator("nf_mul", "nf_mul")
    __truediv__, __rtruediv__ = _operator("nf_div"), _operator("nf_div", "nf_rdiv")
    __pow__, __rpow__ = _operator("nf_pow"), _operator("nf_pow", "nf_rpow")
    __floordiv__, __rfloordiv__ = _operator("nf_floor_div"), _reflected("nf_floor_div")
    __mod__, __rmod__ = _operator("nf_remainder"), _reflected("nf_remainder")
    __iadd__, __isub__, __imul__ = _in_place(__add__), _in_place(__sub__), _in_place(__mul__)
    __itruediv__, __ipow__ = _in_place(__truediv__), _in_place(__pow__)
    __ifloordiv__, __imod__ = _in_place(__floordiv__), _in_place(__mod__)
    __lt__, __le__, __gt__, __ge__ = _operator("nf_lt"), _operator("nf_le"), _operator("nf_gt"), _operator("nf_ge")
    __eq__ = _operator("nf_eq")  # type: ignore[assignment]
    __ne__ = _operator("nf_ne")  # type: ignore[assignment]
    __hash__ = object.__hash__
    __and__, __or__, __xor__ = _bitwise("nf_bitwise_and"), _bitwise("nf_bitwise_or"), _bitwise("nf_bitwise_xor")
    __lshift__, __rshift__, __invert__ = _bitwise("nf_shift_left"), _bitwise("nf_shift_right"), _unary("nf_bitwise_not")
    __iand__, __ior__, __ixor__ = _in_place(__and__), _in_place(__or__), _in_place(__xor__)
    __ilshift__, __irshift__ = _in_place(__lshift__), _in_place(__rshift__)
    __neg__, __abs__, __matmul__ = _unary("nf_neg"), _unary("nf_abs"), _product("nf_matmul")

    __rand__, __ror__, __rxor__, __pos__ = __and__, __or__, __xor__, clone
    __rlshift__, __rrshift__ = _reflected("nf_shift_left"), _reflected("nf_shift_right")

    add, sub, div, mul, pow = _composed.add, _composed.sub, _composed.div, _method(__mul__), _method(__pow__)
    floor_divide, remainder, neg, matmul = _method(__floordiv__), _method(__mod__), __neg__, __matmul__
    trunc_divide, fmod = _method(_operator("nf_trunc_div")), _method(_operator("nf_fmod"))
    eq, ne, lt, le = _method(__eq__), _method(__ne__), _method(__lt__), _method(__le__)
    gt, ge = _method(__gt__), _method(__ge__)
    bitwise_and, bitwise_or, bitwise_xor, bitwise_not = __and__, __or__, __xor__, __invert__
    addcmul, addcdiv, lerp, where = _composed.addcmul, _composed.addcdiv, _composed.lerp, _composed.where
    square, reciprocal = _composed.square, _composed.reciprocal
    mm, bmm, mv, outer = _composed.mm, _composed.bmm, _composed.mv, _composed.outer
    isclose, allclose, equal = _composed.isclose, _composed.allclose, _composed.equal
    abs, sign, floor = _unary("nf_abs"), _unary("nf_sign"), _unary("nf_floor")
    ceil, round, erf = _unary("nf_ceil"), _unary("nf_round"), _real("nf_erf")
    exp, log, log1p = _real("nf_exp"), _real("nf_log"), _real("nf_log1p")
    sqrt, rsqrt, sin, cos = _real("nf_sqrt"), _real("nf_rsqrt"), _real("nf_sin"), _real("nf_cos")
    tan, asin, acos, atan = _real("nf_tan"), _real("nf_asin"), _real("nf_acos"), _real("nf_atan")
    sinh, cosh, trunc = _real("nf_sinh"), _real("nf_cosh"), _unary("nf_trunc")
    asinh, acosh, atanh = _real("nf_asinh"), _real("nf_acosh"), _real("nf_atanh")
    exp2, expm1, erfc = _real("nf_exp2"), _real("nf_expm1"), _real("nf_erfc")
    log2, log10, isinf = _real("nf_log2"), _real("nf_log10"), _unary("nf_isinf")
    atan2, logaddexp = _binary("nf_atan2", to_float=True), _binary("nf_logaddexp")
    relu, sigmoid, tanh = _unary("nf_relu"), _real("nf_sigmoid"), _real("nf_tanh")
    isnan, isfinite, logical_not = _unary("nf_isnan"), _unary("nf_isfinite"), _unary("nf_logical_not")
    logical_and, logical_or = _binary("nf_logical_and"), _binary("nf_logical_or")
    logical_xor, dot = _binary("nf_logical_xor"), _product("nf_dot")
    minimum, maximum = _binary("nf_minimum"), _binary("nf_maximum")

    def clamp(self, min: Tensor | float | None = None, max: Tensor | float | None = None) -> Tensor:
        if isinstance(min, Tensor) or isinstance(max, Tensor):
            return apply("nf_clamp_tensor", *_tensors(self, min, max))
        x = promoted([self, min, max])[0]
        return apply("nf_clamp", x, -math.inf if min is None else min, math.inf if max is None else max)

    clip, clamp_min, clamp_max = clamp, _composed.clamp_min, _composed.clamp_max

    def nan_to_num(self, nan: float = 0, posinf: float | None = None, neginf: float | None = None) -> Tensor:
        return apply("nf_nan_to_num", self, nan, *(math.nan if each is None else each for each in (posinf, neginf)))

    def masked_fill(self, mask: Tensor, value: Tensor | float) -> Tensor:
        if isinstance(value, Tensor):
            return value.reshape(()).to(self).where(mask, self)
        return apply("nf_masked_fill", self, mask, value)

    add_, sub_, mul_, div_, pow_ = _written(add), _written(sub), _written(mul), _written(div), _written(pow)
    neg_, abs_, sqrt_, exp_, log_ = _written(neg), _written(abs), _written(sqrt), _written(exp), _written(log)
    relu_, sigmoid_, tanh_, lerp_ = _written(relu), _written(sigmoid), _written(tanh), _written(lerp)
    floor_, round_, tril_, triu_ = _written(floor), _written(round), _written(tril), _written(triu)
    clamp_, clamp_min_, clamp_max_ = _written(clamp), _written(clamp_min), _written(clamp_max)
    addcmul_, addcdiv_, masked_fill_ = _written(addcmul), _written(addcdiv), _written(masked_fill)
    scatter_, scatter_add_, index_put_ = _written(scatter), _written(scatter_add), _written(index_put)

    # ---- Reductions and sorting. A dim of None stands for every axis. ----

    def _reduce(self, name: str, dim: Dims | None, keepdim: bool, *arguments: float) -> Tensor:
        return apply(name, self, *counted(dim), *arguments, flags(KEEP_DIMS=keepdim))

    def _position(self, name: str, dim: int | None, keepdim: bool) -> Tensor:
        if dim is not None:
            return apply(name, self, dim, flags(KEEP_DIMS=keepdim))
        return apply(name, self.flatten(), 0, 0).reshape([1] * self.ndim if keepdim else [])

    def sum(self, dim: Dims | None = None, keepdim: bool = False, *, dtype: DType | None = None) -> Tensor:
        return (self.to(dtype) if dtype else self)._reduce("nf_sum", dim, keepdim)

    def mean(self, dim: Dims | None = None, keepdim: bool = False, *, dtype: DType | None = None) -> Tensor:
        return (self.to(dtype) if dtype else self)._reduce("nf_mean", dim, keepdim)

    def prod(self, dim: Dims | None = None, keepdim: bool = False) -> Tensor:
        return self._reduce("nf_prod", dim, keepdim)

    def amax(self, dim: Dims | None = None, keepdim: bool = False) -> Tensor:
        return self._reduce("nf_max", dim, keepdim)

    def amin(self, dim: Dims | None = None, keepdim: bool = False) -> Tensor:
        return self._reduce("nf_min", dim, keepdim)

    def any(self, dim: Dims | None = None, keepdim: bool = False) -> Tensor:
        return self._reduce("nf_any", dim, keepdim)

    def all(self, dim: Dims | None = None, keepdim: bool = False) -> Tensor:
        return self._reduce("nf_all", dim, keepdim)

    def logsumexp(self, dim: Dims | None = None, keepdim: bool = False) -> Tensor:
        return self._reduce("nf_logsumexp", dim, keepdim)

    def var(
        self, dim: Dims | None = None, unbiased: bool = True, keepdim: bool = False, *, correction: float | None = None
    ) -> Tensor:
        return self._reduce("nf_var", dim, keepdim, unbiased if correction is None else correction)

    def norm(self, p: float | Literal["fro"] = 2, dim: Dims | None = None, keepdim: bool = False) -> Tensor:
        return self._reduce("nf_norm", dim, keepdim, 2 if p == "fro" else p)

    def argmax(self, dim: int | None = None, keepdim: bool = False) -> Tensor:
        return self._position("nf_argmax", dim, keepdim)

    def argmin(self, dim: int | None = None, keepdim: bool = False) -> Tensor:
        return self._position("nf_argmin", dim, keepdim)

    def cumsum(self, dim: int) -> Tensor:
        return apply("nf_cumsum", self, dim)

    def softmax(self, dim: int, *, dtype: DType | None = None) -> Tensor:
        return apply("nf_softmax", self.to(dtype) if dtype else self, dim)

    def log_softmax(self, dim: int, *, dtype: DType | None = None) -> Tensor:
        return apply("nf_log_softmax", self.to(dtype) if dtype else self, dim)

    def sort(self, dim: int = -1, descending: bool = False, *, stable: bool = True) -> Selection:
        """The values and their positions. It is always stable."""
        return Selection(*apply_pair("nf_sort", self, dim, flags(SORT_DESCENDING=descending)))

    def topk(self, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Selection:
        """It is always sorted."""
        return Selection(*apply_pair("nf_topk", self, dim, k, flags(TOPK_SMALLEST=not largest)))

    def multinomial(self, num_samples: int, replacement: bool = False) -> Tensor:
        return apply("nf_multinomial", self, num_samples, flags(WITH_REPLACEMENT=replacement))

    std, count_nonzero, argsort = _composed.std, _composed.count_nonzero, _composed.argsort

    # ---- These come last, since they hide Python's own names from the rest of the class ----

    max, min, type = _composed.largest, _composed.smallest, _composed.of_type
    float, double, half = _converted(DType.float32), _converted(DType.float64), _converted(DType.float16)
    bfloat16, long, int = _converted(DType.bfloat16), _converted(DType.int64), _converted(DType.int32)
    bool, byte = _converted(DType.bool), _converted(DType.uint8)


class ReplacedTensor(Tensor):
    """What x's old object becomes after an `x += y` that needs gradients. Every use of its value raises."""

    @property
    def _pointer(self) -> NoReturn:  # type: ignore[override]
        raise AutogradError(
            "this tensor was replaced by an in-place operator, such as x += y, whose result needs gradients: only the "
            "name on the left has the result. To keep the old value under other names, write x = x + y"
        )

    def __del__(self, finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        self.__class__ = Tensor  # type: ignore[assignment]
        Tensor.__del__(self, finalizing)


class Parameter(Tensor):
    """A leaf that needs gradients, holding a copy of init."""

    _settable = (*Tensor._settable, "grad")

    def __init__(self, init: Tensor, requires_grad: bool = True) -> None:
        self._context = context_of(init)
        self._pointer = self._context._results("nf_param", init)[0]
        if not requires_grad:
            self.requires_grad_(False)

    def requires_grad_(self, requires_grad: bool = True) -> Tensor:
        """Freezes or thaws it. A frozen parameter gets no gradient, and optimizers leave it alone."""
        View(self._context, [{"path": "it", "tensor": self}]).call("nf_module_set_frozen", None, not requires_grad)
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        return Parameter(self, self.requires_grad)

    @property
    def grad(self) -> Tensor:
        """A view of the gradient's buffer. Zeros before any backward."""
        result = lend(apply("nf_grad", self))
        result.__dict__["_gradient_of"] = weakref.ref(self)
        return result

    @grad.setter
    def grad(self, value: Tensor | None) -> None:
        owner = getattr(value, "_gradient_of", None)
        if value is None:
            self.zero_grad()
        elif owner is None or owner() is not self:  # as it is after `p.grad *= 2`
            raise AttributeError("a gradient's buffer cannot be replaced; use grad.copy_() or zero_grad()")

    def zero_grad(self) -> None:
        self._context._call("nf_zero_grad", self)
