"""First steps, each in a new process whose cache of kernels is in a given state."""

import contextlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from .results import COLD_FIRST_STEP, FIRST_STEP
from .server import Server
from .steps import started_step
from .works import Work

TIMEOUT_S = 300


def our_first_steps(program: Path, name: str) -> dict[str, float]:
    """From an empty cache, and then from what that run left in it."""
    figures = {}
    with tempfile.TemporaryDirectory() as folder:
        for key in (COLD_FIRST_STEP, FIRST_STEP):
            with contextlib.closing(Server(program, "cuda", {"NF_CACHE_DIR": folder})) as server:
                figures[key] = server.measure(name, burst=1).figures[FIRST_STEP]
    return figures


def compiled_first_step(name: str) -> dict[str, float]:
    """From empty caches, with torch.compile's own settings, under which it compiles on every core."""
    with tempfile.TemporaryDirectory() as folder:
        environment = {**os.environ, "TORCHINDUCTOR_CACHE_DIR": folder, "TRITON_CACHE_DIR": f"{folder}/triton"}
        command, benchmarks = [sys.executable, "-m", __name__, name], Path(__file__).resolve().parents[1]
        printed = subprocess.check_output(command, cwd=benchmarks, env=environment, timeout=TIMEOUT_S)
    return {COLD_FIRST_STEP: float(printed.split()[-1])}


if __name__ == "__main__":
    print(started_step(Work(sys.argv[1]), compiled=True)[1][FIRST_STEP])
