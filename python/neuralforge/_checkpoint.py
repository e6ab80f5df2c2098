"""The whole state of a training run, in one safetensors file."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ._files import Archive, Path, save_options
from ._library import struct
from ._module_view import View
from .data import DataLoader
from .distributed import Communicator
from .nn import Module
from .optim import Optimizer


def _state(view: View, optimizers: Optimizer | Iterable[Optimizer], position: Any, **others: Any) -> Any:
    listed = [optimizers] if isinstance(optimizers, Optimizer) else list(optimizers)
    return struct(
        "nf_training_state",
        module=view,
        optimizers=listed,
        optimizer_count=len(listed),
        position=position,
        position_count=len(position),
        **others,
    )


def save_checkpoint(
    path: Path,
    model: Module,
    optimizers: Optimizer | Iterable[Optimizer] = (),
    position: Sequence[int] = (),
    *,
    loader: DataLoader | None = None,
    comm: Communicator | None = None,
    metadata: Mapping[str, str] | None = None,
    shard_bytes: int = 0,
) -> None:
    """Saves the weights, the optimizers, the generator of the model's context and the loader's position, atomically.

    `position` is any integers of your own. With a communicator, every rank calls it.
    """
    view = model._view()
    state = _state(view, optimizers, position, loader=loader, comm=comm)
    view._context._call("nf_checkpoint_save", state, path, save_options(metadata, shard_bytes))


def load_checkpoint(
    source: Path | Archive,
    model: Module,
    optimizers: Optimizer | Iterable[Optimizer] = (),
    *,
    loader: DataLoader | None = None,
    comm: Communicator | None = None,
) -> list[int]:
    """Restores a run that is built as the saved one was, and returns its position. A refusal changes nothing."""
    archive = source if isinstance(source, Archive) else Archive(os.fspath(source), device="cpu")
    shape = archive.describe("position")[0] if "position" in archive else ()
    position, view = (ctypes.c_int64 * (shape[0] if len(shape) == 1 else 0))(), model._view()
    view._context._call("nf_checkpoint_load", _state(view, optimizers, position, loader=loader, comm=comm), archive)
    if loader is not None:
        loader._loop = None
    return list(position)
