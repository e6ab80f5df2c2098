"""Batches of rows from tensors and .npy files, and of windows from token files, which may be larger than memory."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import Any, NamedTuple

from ._aliasing import lend
from ._context import Device, context
from ._files import Path
from ._library import Handle, flags, invoke, struct
from ._tensor import Tensor, make, tensor
from .errors import ArgumentError

__all__ = ["DataLoader", "TensorDataset", "Tokens"]


class Tokens(NamedTuple):
    """A source whose samples are windows of a token file. A stride of 0 stands for the length."""

    path: Path
    length: int
    stride: int = 0
    token_bytes: int = 0  # 1, 2 or 4, for a file with no header


def _in_memory(source: Any) -> Any:
    if not hasattr(source, "dtype"):
        raise TypeError("only a DataLoader reads a file's samples, and its `samples` counts them")
    return source


class TensorDataset:
    """Several sources with the same number of samples. A loader takes a plain tuple as well."""

    def __init__(self, *tensors: Any) -> None:
        self.tensors = tensors

    def __len__(self) -> int:
        return len(_in_memory(self.tensors[0]))

    def __getitem__(self, index: Any) -> tuple[Any, ...]:
        return tuple(_in_memory(each)[index] for each in self.tensors)


class DataLoader(Handle):
    """A loop over it gives an epoch's batches, as copies on the device, one for each source.

    After a checkpoint is loaded or `position` is set, the next loop gives only the rest of that epoch.

    `dataset` is a source or a tuple of them: tensors, arrays, paths of .npy files, or Tokens. `subset` is a range of
    their samples. With `ranks`, each step takes ranks * batch_size samples, of which this loader gets its rank's part.
    """

    _c_type, _c_free = "nf_loader", "nf_loader_free"
    _settable = ("position",)
    _loop: object = None  # the last loop to take a batch, unless the position has been set since

    def __init__(
        self,
        dataset: Any,
        batch_size: int = 1,
        shuffle: bool = False,
        *,
        drop_last: bool = False,
        seed: int = 0,
        rank: int = 0,
        ranks: int = 1,
        subset: range | None = None,
        device: Device = None,
    ) -> None:
        chosen = flags(LOADER_SHUFFLE=shuffle, LOADER_DROP_LAST=drop_last)
        self._context, self._dataset, self._batch_size = context(device), dataset, batch_size
        if isinstance(dataset, TensorDataset):
            dataset = dataset.tensors
        self._is_tuple = isinstance(dataset, tuple) and not isinstance(dataset, Tokens)
        options = struct("nf_loader_opts", flags=chosen, seed=seed, rank=rank, ranks=ranks)
        self._pointer = self._context._call("nf_loader_new", batch_size, options)
        self._batch = tuple(lend(self._add(source)) for source in (dataset if self._is_tuple else [dataset]))
        if subset is not None:
            if subset.step != 1:
                raise ArgumentError(f"the subset is {subset}, and must have a step of 1")
            self._context._call("nf_loader_select", self, subset.start, len(subset))

    def _add(self, source: Any) -> Tensor:
        if isinstance(source, Tokens):
            options = struct("nf_token_file_opts", token_bytes=source.token_bytes, stride=source.stride)
            return make(self._context, "nf_loader_add_tokens", self, source.path, source.length, options)
        if isinstance(source, (str, os.PathLike)):
            return make(self._context, "nf_loader_add_npy", self, source)
        if not hasattr(source, "dtype"):
            raise TypeError(f"a source is a tensor, an array, a .npy file or Tokens, and not a {type(source).__name__}")
        rows = lend(source) if isinstance(source, Tensor) else tensor(source, device="cpu")
        return make(self._context, "nf_loader_add_tensor", self, rows)

    def _ask(self, name: str) -> int:
        with self._context._lock:
            return int(invoke(name, self))

    def __len__(self) -> int:
        """The batches in an epoch."""
        return self._ask("nf_loader_batches")

    @property
    def dataset(self) -> Any:
        return self._dataset

    @property
    def batch_size(self) -> int:
        return self._batch_size

    @property
    def samples(self) -> int:
        return self._ask("nf_loader_samples")

    @property
    def epoch(self) -> int:
        """That of the next batch."""
        return self._ask("nf_loader_epoch")

    @property
    def position(self) -> int:
        """epoch * samples, plus the samples that all ranks have taken in that epoch. It can be set."""
        return self._ask("nf_loader_position")

    @position.setter
    def position(self, position: int) -> None:
        self._context._call("nf_loader_seek", self, position)
        self._loop = None

    @property
    def batch(self) -> Any:
        """The tensors that `advance` overwrites, for a captured graph to read."""
        return self._batch if self._is_tuple else self._batch[0]

    def advance(self) -> int:
        """Loads the next batch, of this epoch or the next, and returns how many of its rows count."""
        return int(self._context._call("nf_loader_next", self))

    def __iter__(self) -> Iterator[Any]:
        if self._loop is not None and self.position % self.samples:  # another loop stopped early, or encloses this one
            self.position = (self.epoch + 1) * self.samples
        loop, epoch = object(), self.epoch
        while self.epoch == epoch:
            with self._context._lock:
                rows = self.advance()
                copies = tuple(each[:rows].clone() for each in self._batch)
                self._loop, position = loop, self.position
            yield copies if self._is_tuple else copies[0]
            if self._loop not in (loop, None):
                self.position = position
