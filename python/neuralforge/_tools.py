"""The profiler, and the neuralforge command."""

from __future__ import annotations

import contextlib
import os
import subprocess
import sys
from collections.abc import Iterator

from ._context import Device, context
from ._library import CONSTANTS, FOLDER, Handle
from .errors import Error


class Profile(Handle):
    """Records one context's work inside a `with` block."""

    _c_type, _c_free = "nf_profile", "nf_profile_free"

    def __init__(self, device: Device = None) -> None:
        self._context = context(device)
        self._pointer = self._context._call("nf_profile_new")

    def __enter__(self) -> Profile:
        self._context._call("nf_profile_start", self)
        return self

    def __exit__(self, *_: object) -> None:
        self._context._call("nf_profile_stop")

    def _report(self, form: str) -> str:
        return str(self._context._call("nf_profile_report", self, CONSTANTS[form]).decode())

    def table(self) -> str:
        return self._report("NF_PROFILE_TABLE")

    def trace(self) -> str:
        """Chrome's JSON, which Perfetto opens."""
        return self._report("NF_PROFILE_TRACE")


@contextlib.contextmanager
def profile_range(name: str, device: Device = None) -> Iterator[None]:
    """Names a stretch of a context's work, for profiles and for Nsight."""
    where = context(device)
    where._call("nf_range_begin", name)
    try:
        yield
    finally:
        where._call("nf_range_end")


def doctor(*, self_test: bool = True) -> str:
    """The report of `neuralforge doctor`: whether each GPU can be used and, if not, the cause and the remedy."""
    command = [str(FOLDER / "neuralforge"), "doctor", *([] if self_test else ["--no-self-test"])]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode < 0 or not done.stdout:
        raise Error(f"doctor ended with status {done.returncode}: {done.stdout}{done.stderr}")
    return done.stdout + done.stderr


def main() -> None:
    """Becomes the neuralforge command, which inherits the folders of NVIDIA's wheels."""
    os.execv(FOLDER / "neuralforge", ["neuralforge", *sys.argv[1:]])
