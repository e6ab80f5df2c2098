"""Fills torch.compile's disk cache from several processes at once, which takes far less time than row by row."""

import contextlib
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import torch

from .peers import make_call
from .works import Work

TIMEOUT_S = 180


def configure_compiler() -> None:
    """These settings are part of the cache's key, so every process makes them."""
    from torch._inductor import config

    config.compile_threads = 1
    # Workers share the GPU, so their choice among a kernel's variants is noise. The timing process makes its own.
    config.autotune_local_cache = False


@contextlib.contextmanager
def compiling(names: list[str], device: str) -> Iterator[None]:
    """Compiles during the block, and waits at its end. What a worker fails at is compiled again when it is timed."""
    count = min(len(names), len(os.sched_getaffinity(0)) - 1)
    environment = {**os.environ, "OMP_NUM_THREADS": "1"}
    folder = Path(__file__).resolve().parents[1]
    workers = [
        subprocess.Popen([sys.executable, "-m", __name__, device, *names[i::count]], cwd=folder, env=environment)
        for i in range(count)
    ]
    deadline = time.monotonic() + TIMEOUT_S
    try:
        yield
        with contextlib.suppress(subprocess.TimeoutExpired):
            for worker in workers:
                worker.wait(max(0, deadline - time.monotonic()))
    finally:
        for worker in workers:
            worker.kill()
            worker.wait()


def main(device: str, *names: str) -> None:
    configure_compiler()
    for name in names:
        with contextlib.suppress(Exception):
            make_call(Work(name), "compile", device)()
        torch.cuda.empty_cache()


if __name__ == "__main__":
    main(*sys.argv[1:])
