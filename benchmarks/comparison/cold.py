"""First steps, each in a new process whose cache of kernels is in a given state."""

import contextlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from .results import COLD_FIRST_STEP, FIRST_STEP
from .server import Server
from .works import Work

TIMEOUT_S = 300


def caches_in(folder: str) -> dict[str, str]:
    """Both sides' caches, and the driver's, in which NVRTC 12.9 and later keeps all that it has compiled."""
    names = ("NF_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "CUDA_CACHE_PATH")
    return {name: tempfile.mkdtemp(dir=folder) for name in names}


def our_first_steps(program: Path, name: str) -> dict[str, float]:
    """From an empty cache, and then from what that run left in it."""
    figures = {}
    with tempfile.TemporaryDirectory() as folder:
        caches = caches_in(folder)
        for key in (COLD_FIRST_STEP, FIRST_STEP):
            with contextlib.closing(Server(program, "cuda", caches)) as server:
                figures[key] = server.measure(name, burst=1).figures[FIRST_STEP]
    return figures


def compiled_first_step(name: str) -> dict[str, float]:
    """From empty caches, with torch.compile's own settings, under which it compiles on every core."""
    with tempfile.TemporaryDirectory() as folder:
        environment = {**os.environ, **caches_in(folder)}
        command, benchmarks = [sys.executable, "-m", __name__, name], Path(__file__).resolve().parents[1]
        printed = subprocess.check_output(command, cwd=benchmarks, env=environment, timeout=TIMEOUT_S)
    return {COLD_FIRST_STEP: float(printed.split()[-1])}


if __name__ == "__main__":
    from .steps import started_step  # imports PyTorch

    print(started_step(Work(sys.argv[1]), compiled=True)[1][FIRST_STEP])
