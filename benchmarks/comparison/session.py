"""Times our kernels and PyTorch's in turn. A GPU's clock moves with its power draw, so each row is several short
rounds in which every side runs bursts of the same number of calls."""

import contextlib
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median

import torch

from . import warm
from .peers import Call, make_call, peers_of
from .results import FLASH, OURS, OURS_MMA, Row
from .server import Measurement, Server
from .works import Work

Timer = Callable[[], float]
BLOCKER_FLOATS = 2**26
WARM_UP_SERVERS = 4


def repeat(call: Call, count: int) -> None:
    for _ in range(count):
        call()


def graphed(call: Call, burst: int) -> Call:
    """A whole burst as one CUDA graph, which takes PyTorch's launch cost out."""
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        repeat(call, 3)
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        repeat(call, burst)

    def replay(_inputs_stay_alive: Call = call) -> None:
        graph.replay()

    return replay


def gpu_ms(burst: Call, blocker: Call, plan: Measurement) -> float:
    """As bench_kernels does it: one burst to bring the clocks up, and copies ahead of each."""
    times = []
    for _ in range(1 + plan.bursts):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        repeat(blocker, plan.blockers)
        start.record()
        burst()
        end.record()
        end.synchronize()
        times.append(float(start.elapsed_time(end)))
    return median(times[1:]) / plan.burst


def cpu_ms(burst: Call, plan: Measurement) -> float:
    times = []
    for _ in range(plan.bursts):
        start = time.perf_counter()
        burst()
        times.append(time.perf_counter() - start)
    return median(times) * 1e3 / plan.burst


@contextlib.contextmanager
def noting_failure(row: Row, name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        row.errors[name] = " ".join(str(error).split())[:400] or type(error).__name__


class Session:
    def __init__(self, program: Path, device: str, wanted: list[str], rounds: int) -> None:
        self.device, self.wanted, self.rounds = device, wanted, rounds
        self.torch_version = str(torch.__version__)
        # The rows are about our own kernels, so the library may not hand linear+GELU to cuBLASLt.
        self.ours = Server(program, device, {"NF_VENDOR_EPILOGUE": "0"})
        self.mma = Server(program, device, {"NF_KERNELS": "mma"})
        self.blocker: Call | None = None
        if device != "cpu":
            if not torch.cuda.is_available():
                raise OSError("PyTorch sees no GPU; --cpu compares on the CPU")
            self.blocker = partial(torch.Tensor.copy_, *torch.rand(2, BLOCKER_FLOATS, device=device))

    def close(self) -> None:
        self.ours.close()
        self.mma.close()

    def peers(self, work: Work) -> list[str]:
        return [peer for peer in peers_of(work, self.device) if peer in self.wanted]

    def warm_up(self, names: list[str]) -> None:
        """While other processes compile both sides' kernels, this one loads the compiler and builds cuDNN's plans."""
        compiled = [name for name in names if "compile" in self.peers(Work(name))]
        if not compiled:
            return
        with warm.compiling(compiled, self.device), ThreadPoolExecutor() as pool:
            for first in range(WARM_UP_SERVERS):
                pool.submit(self.ours.compile_kernels, names[first::WARM_UP_SERVERS])
            warm.configure_compiler()
            chores = [(Work(name), "cudnn") for name in names if "cudnn" in self.peers(Work(name))]
            for work, peer in [(Work("gelu tanh 8x8"), "compile"), *chores]:
                with contextlib.suppress(Exception):
                    make_call(work, peer, self.device)()

    def peer_timer(self, work: Work, peer: str, plan: Measurement) -> Timer:
        call = make_call(work, peer, self.device)
        if self.blocker is not None and work.kind != "eager":  # the tiny add is there to time the launch
            return partial(gpu_ms, graphed(call, plan.burst), self.blocker, plan)
        call()
        burst = partial(repeat, call, plan.burst)
        return partial(cpu_ms, burst, plan) if self.blocker is None else partial(gpu_ms, burst, self.blocker, plan)

    def timers(self, row: Row) -> dict[str, Timer]:
        work = Work(row.work)
        plan = self.ours.measure(row.work)
        row.bytes, row.flops = plan.bytes, plan.flops
        timers: dict[str, Timer] = {OURS: lambda: self.ours.measure(row.work, plan.burst).ms}
        for peer in self.peers(work):
            with noting_failure(row, peer):
                timers[peer] = self.peer_timer(work, peer, plan)
        if row.suite == "reference" and FLASH in timers and "mma" in self.wanted:
            timers[OURS_MMA] = lambda: self.mma.measure(row.work, plan.burst).ms
        return timers

    def measure(self, name: str, suite: str) -> Row:
        row = Row(name, suite)
        timers: dict[str, Timer] = {}
        with noting_failure(row, OURS):
            timers = self.timers(row)
        times: dict[str, list[float]] = {side: [] for side in timers}
        for index in range(self.rounds):
            # Back and forth, so that no side always follows the same one.
            for side in reversed(timers) if index % 2 else timers:
                if side not in row.errors:
                    with noting_failure(row, side):
                        times[side].append(timers[side]())
        row.ms = {side: median(values) for side, values in times.items() if side not in row.errors}
        return row
