"""A process that compiles, checks and times plain-op models, for cases/pool.py.

Our compiled graph is checked against our exact replay, which makes the same random draws, and against PyTorch.
"""

import gc
import importlib.metadata
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import neuralforge as nf
import numpy as np
from numpy.typing import NDArray

from ..cold import caches_in
from ..results import COLD, COLD_FIRST_STEP, COMPILE_GRAPH, ERROR, EXACT, FIRST_STEP, OURS, PEAK, Row
from ..turns import noting_failure, take_turns
from ..worker_loop import answer_requests
from . import ours
from .names import CONVOLUTIONAL, Task
from .ours import Captured, Outcome

if TYPE_CHECKING:
    from .peer import Peer

BURST_S = 0.03
# Two ways of rounding to bf16 differ by up to about this much, relative to the norm.
RESULT_TOLERANCE, GRADIENT_TOLERANCE = 0.04, 0.2


def distance(x: NDArray[np.float32], reference: NDArray[np.float32]) -> float:
    return float(np.linalg.norm(x - reference) / np.linalg.norm(reference))


def compare(found: Outcome, reference: Outcome, whose: str) -> float:
    """The larger of the distances, once both are within their tolerances."""
    distances = [("result", distance(found.result, reference.result), RESULT_TOLERANCE)]
    if found.gradients is not None and reference.gradients is not None:
        distances.append(("gradients", distance(found.gradients, reference.gradients), GRADIENT_TOLERANCE))
    for what, value, tolerance in distances:
        if not value <= tolerance:
            raise ValueError(f"wrong {what}: the distance from {whose} is {value:.2e}")
    return max(value for _, value, _ in distances)


def timer(launch: Callable[[], object], synchronize: Callable[[], None]) -> Callable[[], float]:
    """A burst is long enough for the host's clock."""

    def seconds(count: int) -> float:
        synchronize()
        began = time.perf_counter()
        for _ in range(count):
            launch()
        synchronize()
        return (time.perf_counter() - began) / count

    count = math.ceil(BURST_S / seconds(1))
    return lambda: 1e3 * seconds(count)


class Worker:
    def __init__(self, device: str) -> None:
        self.device, self.context = device, nf.Context(device)
        self.peers: dict[str, Peer] = {}

    def make_peer(self, row: Row) -> "Peer":
        from .peer import Peer  # imports PyTorch

        return Peer(Task.parse(row.work), self.context)

    def check(self, row: Row, wanted: list[str]) -> None:
        """Fills the caches, and gives figures to each side that ran. Searches wait until the device is quiet."""
        task = Task.parse(row.work)
        self.context.set_deterministic(task.model in CONVOLUTIONAL)
        for side in (OURS, EXACT):
            Captured(task, self.context, exact=side == EXACT)
            row.figures[side] = {}
        self.context.set_deterministic(False)
        if COLD in wanted:
            row.figures[OURS][COLD_FIRST_STEP] = 0
        if COMPILE_GRAPH in wanted:
            self.tidy()
            with noting_failure(row, COMPILE_GRAPH):
                self.peers[row.work] = self.make_peer(row)
                row.figures[COMPILE_GRAPH] = {}

    def first_steps(self, name: str) -> dict[str, float]:
        """In new processes: from an empty cache, and then from what that run left in it."""
        with tempfile.TemporaryDirectory() as folder:
            command = [sys.executable, "-m", ours.__name__, self.device, name]
            run = partial(subprocess.check_output, command, env={**os.environ, **caches_in(folder)})
            return {key: float(run()) for key in (COLD_FIRST_STEP, FIRST_STEP)}

    def time(self, row: Row, rounds: int) -> None:
        task, timers, outcomes = Task.parse(row.work), {}, {}
        if COLD_FIRST_STEP in row.figures[OURS]:
            row.figures[OURS] |= self.first_steps(row.work)
        if task.model in CONVOLUTIONAL:  # as for the peer, the memory of cuDNN's searches does not count
            Captured(task, self.context, exact=False)
            self.tidy()
        kept = {side: Captured(task, self.context, exact=side == EXACT) for side in (OURS, EXACT)}
        for side, captured in kept.items():
            outcomes[side], row.figures[side][PEAK] = captured.outcome(), captured.peak_gib
            timers[side] = timer(captured.graph.launch, self.context.synchronize)
        if COMPILE_GRAPH in row.figures:
            with noting_failure(row, COMPILE_GRAPH):
                peer = self.peers.pop(row.work, None) or self.make_peer(row)
                if (peak := peer.peak_gib()) is not None:
                    row.figures[COMPILE_GRAPH][PEAK] = peak
                timers[COMPILE_GRAPH] = timer(peer.replay(), peer.synchronize)
                if not task.has_dropout:
                    outcomes[COMPILE_GRAPH] = peer.outcome
        take_turns(row, timers, rounds)
        found = outcomes.pop(OURS)
        row.figures[OURS][ERROR] = max(compare(found, outcome, side) for side, outcome in outcomes.items())

    def tidy(self) -> bool:
        """Leaves the device's memory to the other workers. Returns whether the device still works."""
        try:
            gc.collect()
            self.context.synchronize()
            self.context._call("nf_trim_memory")
            if "torch" in sys.modules:
                sys.modules["torch"].cuda.empty_cache()
        except (RuntimeError, nf.Error):
            return False
        return True


def torch_version() -> str:
    try:
        return importlib.metadata.version("torch")
    except importlib.metadata.PackageNotFoundError:
        return "(not installed)"


def serve(kind: type[Worker], device: str) -> None:
    answer_requests(partial(kind, device), torch_version())


if __name__ == "__main__":
    serve(Worker, sys.argv[1])
