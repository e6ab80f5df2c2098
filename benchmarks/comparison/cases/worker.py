"""A process that checks and times cases with both libraries, for pool.py."""

import contextlib
import fcntl
import functools
import gc
import math
import sys
import warnings
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import neuralforge as nf
import torch
from neuralforge import errors

from ..peers import Call
from ..results import ERROR, OURS, PEER_ERROR, Row
from ..server import Measurement
from ..session import cpu_ms, gpu_ms, graphed, make_blocker, repeat
from ..turns import Timer, noting_failure, take_turns
from ..worker_loop import answer_requests
from . import check
from .calls import RESULT, Outputs, Run, our_call, peer_call
from .kinds import DTYPES, make_problem
from .names import Case
from .problem import Problem

ONE_CALL = Measurement(ms=0, burst=1, bursts=1, blockers=2, bytes=0, flops=0, figures={})
BURST_MS, LONGEST_BURST, BURSTS = 1, 16, 2
REFUSALS = ("No available kernel", "No viable backend")
USELESS_ERROR = 0.9


@contextlib.contextmanager
def without_cudnn_search() -> Iterator[None]:
    """PyTorch keeps deterministic plans apart from the others, so a later search is still made."""
    torch.backends.cudnn.benchmark, torch.backends.cudnn.deterministic = False, True
    try:
        yield
    finally:
        torch.backends.cudnn.benchmark, torch.backends.cudnn.deterministic = True, False


class Worker:
    def __init__(self, device: str, lock_path: str) -> None:
        self.device, self.lock_path = device, lock_path
        torch.backends.cudnn.benchmark = True
        torch.backends.cudnn.allow_tf32 = False  # as on our side
        if device == "cpu":
            self.context = nf.Context(device)
        elif torch.cuda.is_available():
            self.stream = torch.cuda.Stream()  # both sides use it, so the same events time them
            torch.cuda.set_stream(self.stream)
            self.context = nf.Context(device, stream=self.stream.cuda_stream)
        else:
            raise OSError("PyTorch sees no GPU; --cpu compares on the CPU")

    @contextlib.contextmanager
    def using_device(self, alone: bool) -> Iterator[None]:
        """A search keeps its winner, so other workers' references and searches may not run beside it."""
        with open(self.lock_path) as lock:
            fcntl.flock(lock, fcntl.LOCK_EX if alone else fcntl.LOCK_SH)
            yield
            self.context.synchronize()

    def prepare(self, case: Case) -> tuple[Problem, torch.Tensor | None]:
        problem = make_problem(case, self.device)
        with without_cudnn_search():
            return problem, problem.seed() if case.backward else None

    def search(self, call: Call) -> None:
        """A deterministic call searches for nothing, and loads and compiles most of what a search needs."""
        self.context.set_deterministic(True)
        try:
            with without_cudnn_search():
                call()
        finally:
            self.context.set_deterministic(False)
        with self.using_device(alone=True):
            call()

    def check(self, row: Row, wanted: list[str]) -> None:
        """Gives figures to each side that ran. Our error is judged against the first of the peers."""
        case = Case.parse(row.work)
        problem, seed = self.prepare(case)
        row.flops = problem.flops * (1 if seed is None else 3.5 if case.kind == "attention" else 3)

        def run(call: Run) -> Outputs:
            if problem.searches and self.device != "cpu":
                self.search(call)
            return check.checked_parts(problem, call())

        our_parts = run(our_call(problem, self.context, seed))
        self.context.synchronize()
        with self.using_device(alone=False), without_cudnn_search():
            reference = check.by_pieces(problem, seed, check.WIDER[DTYPES[case.dtype]])
        ours = check.errors_of(our_parts, reference)
        del our_parts
        theirs: dict[str, check.Errors] = {}
        for peer, function in problem.peers().items():
            if peer in wanted and not (theirs and problem.is_last_resort(peer)):
                with noting_failure(row, peer):
                    found = check.errors_of(run(peer_call(problem, function, seed)), reference)
                    if max(found.values()) > USELESS_ERROR:
                        raise ValueError(f"wrong result: its errors are {found}")
                    theirs[peer] = found
                if row.errors.get(peer, "").startswith(REFUSALS):
                    del row.errors[peer]
        baseline = next(iter(theirs.values()), None)
        if baseline is None:
            with self.using_device(alone=False), without_cudnn_search():
                baseline = check.errors_of(check.by_pieces(problem, seed, None), reference)
        worst, passed = check.judge(ours, baseline, DTYPES[case.dtype], problem.random)
        row.figures = {side: {ERROR: found[worst]} for side, found in ({OURS: ours} | theirs).items()}
        row.figures[OURS][PEER_ERROR] = baseline[worst]
        if not passed:
            what = worst if worst == RESULT else f"gradient of {worst}"
            row.errors[OURS] = f"wrong {what}: the error is {ours[worst]:.2e}, and PyTorch's {baseline[worst]:.2e}"

    @functools.cached_property
    def blocker(self) -> Call:
        return make_blocker(self.device)

    def timer(self, burst: Call, plan: Measurement) -> Timer:
        return partial(cpu_ms, burst, plan) if self.device == "cpu" else partial(gpu_ms, burst, self.blocker, plan)

    def time(self, row: Row, rounds: int) -> None:
        """Times the sides that have figures."""
        problem, seed = self.prepare(Case.parse(row.work))
        ours = our_call(problem, self.context, seed)
        estimate_ms = self.timer(ours, ONE_CALL)()
        plan = replace(ONE_CALL, burst=min(LONGEST_BURST, math.ceil(BURST_MS / estimate_ms)), bursts=BURSTS)
        with self.context.capture(exact=True) as graph:  # the compiler would drop results that nothing holds
            repeat(ours, plan.burst)
        timers = {OURS: self.timer(graph.launch, plan)}
        for peer, function in problem.peers().items():
            if peer in row.figures:
                with noting_failure(row, peer):
                    call = peer_call(problem, function, seed)
                    burst = partial(repeat, call, plan.burst) if self.device == "cpu" else graphed(call, plan.burst)
                    timers[peer] = self.timer(burst, plan)
        take_turns(row, timers, rounds)
        self.context.synchronize()

    def tidy(self) -> bool:
        """Leaves the device's memory to the other workers. Returns whether the device still works."""
        try:
            gc.collect()
            gc.freeze()  # so that the next collection is quick
            self.context.synchronize()
            self.context._call("nf_trim_memory")
            if self.device != "cpu":
                torch.cuda.synchronize()
                torch.cuda.empty_cache()
        except (RuntimeError, errors.Error):
            return False
        return True


def main(device: str, lock_path: str) -> None:
    warnings.simplefilter("ignore")  # each backend that refuses a case says why
    warnings.simplefilter("always", errors.SlowPathWarning)
    answer_requests(partial(Worker, device, lock_path), str(torch.__version__))


if __name__ == "__main__":
    main(*sys.argv[1:])
