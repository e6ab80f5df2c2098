"""Contexts, the modes, and the one path by which Python calls into a context."""

import contextlib
import contextvars
import ctypes
import threading
from collections.abc import Iterator
from typing import Any, Literal

from . import errors
from ._dtype import DType
from ._library import DECLARATIONS, Handle, invoke, raw, struct

# Grad mode and the autocast dtype. They belong to a thread or task, and are given to a context with each call.
_modes = contextvars.ContextVar("neuralforge_modes", default=(True, 0))


class Context(Handle):
    """A device with a stream and a random generator. Threads that share one take turns.

    device is "cpu", "cuda", "cuda:N", "auto", or a simulated one: "sim:N" or "sim:N@cuda:M". stream is the address
    of a cudaStream_t that outlives the context.
    """

    _c_type, _c_free = "nf_ctx", "nf_ctx_free"

    def __init__(self, device: str = "auto", *, priority: int = 0, stream: int | None = None) -> None:
        self._lock = threading.RLock()
        self._modes = (True, 0)
        flags = 0 if stream is None else DECLARATIONS["constants"]["NF_CTX_ADOPT_STREAM"]
        options = struct("nf_ctx_opts", flags=flags, priority=priority, stream=stream)
        self._pointer = invoke("nf_ctx_new_with", device, options)
        self._check()
        self.device: str = raw("nf_ctx_device")(self._pointer).decode()

    def __repr__(self) -> str:
        return f"Context({self.device!r})"

    def _check(self) -> None:
        if status := raw("nf_check")(self._pointer):
            message = raw("nf_error_message")(self._pointer).decode(errors="replace")
            raw("nf_clear_error")(self._pointer)
            raise errors._BY_STATUS.get(status, errors.Error)(message)

    def _call(self, name: str, *arguments: Any) -> Any:
        """Calls name(context, *arguments), and raises the error that it leaves."""
        modes = _modes.get()
        with self._lock:
            if modes != self._modes:
                raw("nf_set_grad_enabled")(self._pointer, modes[0])
                raw("nf_set_autocast")(self._pointer, modes[1])
                self._modes = modes
            try:
                return invoke(name, self, *arguments)
            finally:
                self._check()

    def _results(self, name: str, *arguments: Any, outputs: tuple[Any, ...] = ()) -> list[int]:
        """A reference to the returned tensor, if any, and to those written to outputs, which are the last arguments."""
        with self._lock:
            scope = raw("nf_scope_begin")(self._pointer)
            try:
                result = self._call(name, *arguments, *outputs)
                pointers = [result, *(each for output in outputs if output for each in output)]
                return [raw("nf_retain")(each) for each in pointers if each]
            finally:
                raw("nf_scope_end")(self._pointer, scope, None)

    @property
    def name(self) -> str:
        """The hardware, in words."""
        return str(self._call("nf_device_name").decode())

    @property
    def stream(self) -> int | None:
        """The address of the cudaStream_t, or None on the CPU."""
        return None if "cuda" not in self.device else self._call("nf_ctx_stream") or 0

    def synchronize(self) -> None:
        """Waits for the context's work, and raises errors found on the device."""
        self._call("nf_sync")

    def manual_seed(self, seed: int) -> None:
        self._call("nf_seed", seed)

    def set_tf32(self, mode: bool | Literal["conv"]) -> bool | Literal["conv"]:
        """Lets float32 products on a GPU, or convolutions alone, round to TF32. Returns the previous setting."""
        modes: tuple[bool | Literal["conv"], ...] = (False, True, "conv")
        if mode not in modes:
            raise ValueError(f'set_tf32: the mode is {mode!r}; use False, True or "conv"')
        return modes[int(self._call("nf_set_tf32", modes.index(mode)))]

    def set_deterministic(self, on: bool) -> bool:
        """Makes every op repeatable bit for bit. Returns the previous setting."""
        return bool(self._call("nf_set_deterministic", on))

    def memory_stats(self) -> dict[str, int]:
        """The members of nf_memory_stats, over all the contexts of this device."""
        stats = struct("nf_memory_stats")
        self._call("nf_get_memory_stats", stats)
        return {name: getattr(stats, name) for name, _ in stats._fields_[2:]}

    def set_memory_limit(self, limit: int) -> None:
        """In bytes, for all the contexts of this device. 0 removes the limit."""
        self._call("nf_set_memory_limit", limit)

    @contextlib.contextmanager
    def capture(self) -> Iterator["Graph"]:
        """Records the block's work, without running it, into the graph that this gives. Other threads wait."""
        graph = Graph(self)
        with self._lock:
            self._call("nf_capture_begin", 0)
            try:
                yield graph
            except BaseException:
                raw("nf_graph_free")(raw("nf_capture_end")(self._pointer))
                raw("nf_clear_error")(self._pointer)
                raise
            graph._pointer = raw("nf_capture_end")(self._pointer)
            self._check()


class Graph(Handle):
    """Work that Context.capture recorded."""

    _c_type, _c_free = "nf_graph", "nf_graph_free"

    def __init__(self, context: Context) -> None:
        self._context = context

    def launch(self) -> None:
        """Repeats the work, on the same memory."""
        self._context._call("nf_graph_launch", self)


Device = Context | str | None
_shared: dict[str, Context] = {}
_shared_lock = threading.RLock()
_default: Context | str = "cpu"


def context(device: Device = None) -> Context:
    """The context that the process shares for a device's name. None stands for the default device."""
    device = _default if device is None else device
    if isinstance(device, Context):
        return device
    with _shared_lock:
        if device not in _shared:
            # "auto" only chooses the device, so that the order of first use cannot turn on the CPU fallback.
            made = context(Context(device).device) if device == "auto" else Context(device)
            _shared[device] = _shared.setdefault(made.device, made)
        return _shared[device]


def set_default_device(device: Context | str) -> None:
    """Where tensors and layers are made when no device is given, for the whole process. It is "cpu" at first."""
    global _default
    _default = context(device)


def cuda_device_count() -> int:
    return int(raw("nf_cuda_device_count")())


def is_grad_enabled() -> bool:
    return _modes.get()[0]


@contextlib.contextmanager
def _with_modes(grad: bool | None = None, dtype: int | None = None) -> Iterator[None]:
    before = _modes.get()
    token = _modes.set((before[0] if grad is None else grad, before[1] if dtype is None else dtype))
    try:
        yield
    finally:
        _modes.reset(token)


def no_grad() -> contextlib._GeneratorContextManager[None]:
    """Turns grad mode off for this thread, as a `with` block or a decorator."""
    return _with_modes(grad=False)


def autocast(dtype: DType | None = DType.bfloat16) -> contextlib._GeneratorContextManager[None]:
    """Runs this thread's products and attention in bfloat16 or float16. None turns that off."""
    if dtype not in (None, DType.bfloat16, DType.float16):
        raise errors.DTypeError(f"autocast: the dtype is {dtype}, and must be bfloat16, float16 or None")
    return _with_modes(dtype=dtype or 0)


def output(count: int = 1) -> Any:
    """Room for the tensors that a call writes through an out-pointer."""
    return (ctypes.c_void_p * count)()
