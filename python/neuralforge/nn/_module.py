"""Module, which composes layers in Python."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from .._aliasing import become
from .._context import Context, Device, context
from .._dlpack import from_dlpack
from .._dtype import STORED_ONLY, DType
from .._files import Archive, Path, save_options
from .._library import flags, raw
from .._modes import no_grad
from .._module_view import View
from .._tensor import Parameter, Tensor, cuda_name, make, placement, tensor
from ..errors import ArgumentError, DTypeError, ReadOnlyError, ShapeError

if TYPE_CHECKING:
    from ._layer import Layer

_Self = TypeVar("_Self", bound="Module")


class UnmatchedKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]


class Hook:
    """A function that runs with each call of a module, until it is removed."""

    def __init__(self, hooks: list[Hook], function: Callable[..., Any], before: bool) -> None:
        self._hooks, self._function, self._before = hooks, function, before
        hooks.append(self)

    def remove(self) -> None:
        if self in self._hooks:
            self._hooks.remove(self)


def _join(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


def _once(pairs: Iterator[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    """Each value under its first name."""
    seen = {}
    for name, value in pairs:
        if id(value) not in seen:
            seen[id(value)] = value
            yield name, value


def each_target(model: Module, targets: str | Sequence[str] | None) -> Sequence[str | None]:
    """The ends of paths, which C takes one at a time. A misspelt one is refused before any layer changes."""
    if targets is None or isinstance(targets, str):
        return [targets]
    if not targets:
        raise ArgumentError("there are no targets; pass None for every Linear")
    paths = [f".{path}" for path, module in model.named_modules() if module._layer() is not None]
    for target in targets:
        if not any(path.endswith(f".{target}") for path in paths):
            raise ArgumentError(f"no Linear has a path that ends in {target!r}")
    return list(dict.fromkeys(targets))


def _is_elsewhere(x: Tensor, y: Tensor) -> bool:
    return x.dtype != y.dtype or raw("nf_tensor_device")(x._pointer) != raw("nf_tensor_device")(y._pointer)


class Module:
    """Subclass it and define forward. Attributes that are modules or Parameters make up its state."""

    training = True
    _buffers: frozenset[str] = frozenset()
    _unsaved: frozenset[str] = frozenset()  # those of the buffers that are not persistent
    _hooks: list[Hook] | None = None

    def __call__(self, /, *arguments: Any, **options: Any) -> Any:
        if not self._hooks:
            return self.forward(*arguments, **options)  # type: ignore[attr-defined]
        for hook in [each for each in self._hooks if each._before]:
            if (changed := hook._function(self, arguments)) is not None:
                arguments = changed if isinstance(changed, tuple) else (changed,)
        result = self.forward(*arguments, **options)  # type: ignore[attr-defined]
        for hook in [each for each in self._hooks if not each._before]:
            if (changed := hook._function(self, arguments, result)) is not None:
                result = changed
        return result

    def _add_hook(self, function: Callable[..., Any], before: bool) -> Hook:
        return Hook(vars(self).setdefault("_hooks", []), function, before)

    def register_forward_pre_hook(self, hook: Callable[[Any, tuple[Any, ...]], Any]) -> Hook:
        return self._add_hook(hook, True)

    def register_forward_hook(self, hook: Callable[[Any, tuple[Any, ...], Any], Any]) -> Hook:
        return self._add_hook(hook, False)

    def extra_repr(self) -> str:
        return ""

    def __repr__(self) -> str:
        children = [f"\n({name}): {child!r}".replace("\n", "\n  ") for name, child in self._attached()]
        return f"{type(self).__name__}({self.extra_repr()}{''.join(children)}{chr(10) if children else ''})"

    # ---- Building ----

    def __setattr__(self, name: str, value: Any) -> None:
        """Refuses a value that would take a part of the state out of it unnoticed. None removes the part."""
        before = vars(self).get(name)
        kinds: tuple[type, ...] = (object,)
        if name in self._buffers:
            kinds = (Tensor,)
        elif isinstance(before, (Parameter, Module)):
            kinds = (Parameter,) if isinstance(before, Parameter) else (Module, Parameter)
        if value is not None and not isinstance(value, kinds):
            raise TypeError(f"{name} takes a {kinds[0].__name__} or None, and was given a {type(value).__name__}")
        super().__setattr__(name, value)

    def _register(self, name: str, value: Any, kind: type) -> None:
        if value is not None and not isinstance(value, kind):
            raise TypeError(f"{name} takes a {kind.__name__} or None, and was given a {type(value).__name__}")
        if not isinstance(name, str) or not name or "." in name or hasattr(type(self), name):
            raise KeyError(f"{name!r} cannot name a part of a module: it is empty, has a dot, or is a method's")
        setattr(self, name, value)

    def add_module(self, name: str, module: Module | None) -> None:
        self._register(name, module, Module)

    register_module = add_module

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        self._register(name, param, Parameter)

    def register_buffer(self, name: str, value: Tensor | None, persistent: bool = True) -> None:
        """Sets an attribute that moves with the parameters and, if it is persistent, is saved with them."""
        before, self._buffers = self._buffers, self._buffers | {name}
        try:
            setattr(self, name, value)
        except BaseException:
            self._buffers = before
            raise
        self._unsaved = self._unsaved - {name} if persistent else self._unsaved | {name}

    # ---- Listing ----

    def _attached(self) -> Iterator[tuple[str, Module]]:
        """The children that Python holds."""
        return ((name, value) for name, value in vars(self).items() if isinstance(value, Module))

    def _walk(self, prefix: str = "") -> Iterator[tuple[str, Module]]:
        yield prefix, self
        for name, child in self._attached():
            yield from child._walk(_join(prefix, name))

    def _loose(self, saved_only: bool) -> list[tuple[str, Tensor]]:
        """The parameters, and then the buffers, that Python holds."""
        held = [(name, value) for name, value in vars(self).items() if isinstance(value, Tensor)]
        buffers = self._buffers - self._unsaved if saved_only else self._buffers
        parameters = [(name, value) for name, value in held if isinstance(value, Parameter)]
        return parameters + [(k, v) for k, v in held if k in buffers and not isinstance(v, Parameter)]

    def _layer(self) -> Layer | None:
        """Itself, if it is one of C's."""
        return None

    def _layers(self) -> list[Layer]:
        return [layer for _, module in self._walk() if (layer := module._layer()) is not None]

    def _held_by_c(self) -> Iterator[tuple[str, Tensor]]:
        return iter(())

    def _state(self, saved_only: bool = True, recurse: bool = True) -> Iterator[tuple[str, Tensor]]:
        for path, module in self._walk() if recurse else [("", self)]:
            for name, value in (*module._held_by_c(), *module._loose(saved_only)):
                if recurse or "." not in name:
                    yield _join(path, name), value

    def named_children(self) -> Iterator[tuple[str, Module]]:
        return self._attached()

    def children(self) -> Iterator[Module]:
        return (child for _, child in _once(self.named_children()))

    def named_modules(self) -> Iterator[tuple[str, Module]]:
        def below(path: str, module: Module) -> Iterator[tuple[str, Module]]:
            yield path, module
            for name, child in module.named_children():
                yield from below(_join(path, name), child)

        return _once(below("", self))

    def modules(self) -> Iterator[Module]:
        return (module for _, module in self.named_modules())

    def get_submodule(self, target: str) -> Module:
        module = self
        for name in filter(None, target.split(".")):
            module = getattr(module, name)
            if not isinstance(module, Module):
                raise AttributeError(f"{name}, in {target}, is not a module")
        return module

    def named_parameters(self, *, recurse: bool = True) -> Iterator[tuple[str, Parameter]]:
        """A shared parameter comes once, under its first name."""
        return _once(pair for pair in self._state(recurse=recurse) if isinstance(pair[1], Parameter))

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        return (value for _, value in self.named_parameters(recurse=recurse))

    def named_buffers(self, *, recurse: bool = True) -> Iterator[tuple[str, Tensor]]:
        return _once(pair for pair in self._state(False, recurse) if not isinstance(pair[1], Parameter))

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        return (value for _, value in self.named_buffers(recurse=recurse))

    def num_parameters(self, only_trainable: bool = False) -> int:
        return int(self._view().call("nf_module_numel", flags(STATE_PARAMS=True, STATE_UNFROZEN=only_trainable)))

    def apply(self: _Self, function: Callable[[Any], Any]) -> _Self:
        """Calls the function on every module, children first."""
        for child in self.children():
            child.apply(function)
        function(self)
        return self

    # ---- As one C module ----

    def _home(self) -> Context:
        return next((value.context for _, value in self._state(False)), None) or context()

    def _make_buffers_writable(self) -> None:
        """Replaces by a copy each buffer that a load could not write, such as the result of expand."""
        for _, module in self._walk():
            for name, value in module._loose(False):
                try:
                    View(value.context, [{"path": name, "tensor": value}])
                except ReadOnlyError:
                    setattr(module, name, value.detach().clone())

    def _view(self, where: Context | None = None, saved_only: bool = True) -> View:
        """A C module with this one's state under its names. A layer's second name has only its tensors."""
        self._make_buffers_writable()
        modules = list(self._walk())
        present, seen = {id(module) for _, module in modules}, set()
        parts: list[dict[str, Any]] = []
        for path, module in modules:
            tensors = module._loose(saved_only)
            if (layer := module._layer()) is not None:
                if layer._pointer in seen or (layer._owner and id(layer._whole) in present):
                    tensors += module._held_by_c()
                else:
                    parts.append({"path": path, "module": module})
                seen.add(layer._pointer)
            parts += [{"path": _join(path, name), "tensor": value} for name, value in tensors]
        return View(where or self._home(), parts)

    @contextlib.contextmanager
    def _changing(self, where: Context | None = None) -> Iterator[View]:
        """Gives a view for C to add, remove or replace tensors in, and then brings Python's objects up to date."""
        view = self._view(where, saved_only=False)
        try:
            yield view
        finally:
            for layer in {id(m._whole): m._whole for m in self._layers()}.values():
                layer._refresh(view._context)
            for path, module in self._walk():
                for name, old in module._loose(False):
                    new = make(view._context, "nf_module_get", view, _join(path, name))
                    if _is_elsewhere(old, new):
                        setattr(module, name, become(old, new) if isinstance(old, Parameter) else new)

    def to(
        self: _Self, target: DType | Device | Tensor = None, dtype: DType | None = None, *, device: Device = None
    ) -> _Self:
        """Moves the state, or converts its floats, in place. Earlier optimizers and graphs then raise."""
        where, dtype = placement((target, dtype, device))
        if where:
            layers = {id(layer): layer for layer in self._layers()}
            if any(id(each._whole) not in layers and each._context is not where for each in layers.values()):
                raise ArgumentError("to: a part of a layer cannot move alone; move the whole layer")
            with self._changing(where) as view:
                view.call("nf_module_to_device")
            for each in (*(layer._whole for layer in layers.values()), *(value for _, value in self._state(False))):
                vars(each)["_context"] = where
        if dtype:
            with self._changing() as view:
                view.call("nf_module_cast", dtype)
        return self

    def cpu(self: _Self) -> _Self:
        return self.to("cpu")

    def cuda(self: _Self, device: int | str | None = None) -> _Self:
        return self.to(cuda_name(device))

    def double(self: _Self) -> _Self:
        return self.to(DType.float64)

    def half(self: _Self) -> _Self:
        return self.to(DType.float16)

    def bfloat16(self: _Self) -> _Self:
        return self.to(DType.bfloat16)

    def float(self: _Self) -> _Self:
        return self.to(DType.float32)

    # ---- Training ----

    def train(self: _Self, mode: bool = True) -> _Self:
        self.training = mode
        for _, child in self._attached():
            child.train(mode)
        return self

    def eval(self: _Self) -> _Self:
        return self.train(False)

    def requires_grad_(self: _Self, requires_grad: bool = True) -> _Self:
        """Thaws or freezes every parameter."""
        self._view().call("nf_module_set_frozen", None, not requires_grad)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        for each in self.parameters():
            each.zero_grad()

    # ---- Saving and loading ----

    def state_dict(self) -> dict[str, Tensor]:
        """Views of the parameters and buffers, under PyTorch's names."""
        return {name: value.detach() for name, value in self._state()}

    def load_state_dict(self, state: Mapping[str, Any], strict: bool = True) -> UnmatchedKeys:
        """Copies in this library's, PyTorch's or NumPy's tensors, from any device and dtype. It never converts int8 or
        float8, which lack their scales. If a name, a shape or a dtype is wrong, nothing is changed."""
        self._make_buffers_writable()
        own = dict(self._state())
        missing, unexpected = [name for name in own if name not in state], [name for name in state if name not in own]
        if strict and (missing or unexpected):
            raise ArgumentError(f"load_state_dict: missing {missing}, and unexpected {unexpected}")
        if own and len(missing) == len(own):
            raise ArgumentError(f"load_state_dict: no name matches; it needs {missing[:3]}, and got {unexpected[:3]}")
        pairs = [(target, _checked(name, target, state[name])) for name, target in own.items() if name in state]
        with no_grad():
            for target, value in pairs:
                target.copy_(value.to(target))
        return UnmatchedKeys(missing, unexpected)

    def save_weights(self, path: Path, metadata: Mapping[str, str] | None = None, *, shard_bytes: int = 0) -> None:
        """save_safetensors of the state_dict."""
        self._view().call("nf_module_save", path, save_options(metadata, shard_bytes))

    def load_weights(
        self, source: Path | Archive, prefix: str = "", *, allow_missing: bool = False, allow_extra: bool = False
    ) -> None:
        """Loads the tensors whose names start with the prefix, which is "model." for a checkpoint's weights.

        Unlike load_state_dict it holds one tensor at a time, and a tied parameter needs only one of its names.
        """
        archive = source if isinstance(source, Archive) else Archive(os.fspath(source), device="cpu")
        chosen = flags(LOAD_ALLOW_MISSING=allow_missing, LOAD_ALLOW_EXTRA=allow_extra)
        self._view().call("nf_module_load", archive, prefix, chosen)


def _checked(name: str, target: Tensor, value: Any) -> Tensor:
    if not hasattr(value, "dtype"):
        raise TypeError(f"load_state_dict: {name} was given a {type(value).__name__}, and must be a tensor or an array")
    given: Tensor = value if isinstance(value, Tensor) else _on_the_host(value)
    if target.shape != given.shape:
        raise ShapeError(f"load_state_dict: {name} has the shape {target.shape}, and was given {given.shape}")
    if given.dtype in STORED_ONLY and given.dtype != target.dtype:
        raise DTypeError(
            f"load_state_dict: {name} is {target.dtype.name}, and was given {given.dtype.name}; "
            "convert it with to(), and apply its scales if it is quantised"
        )
    return given


def _on_the_host(value: Any) -> Tensor:
    return from_dlpack(value.detach().cpu()) if hasattr(value, "detach") else tensor(value, device="cpu")
