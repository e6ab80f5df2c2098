"""The main loop of a worker of cases/pool.py: a greeting, and then a line of JSON in answer to each line of stdin."""

import gc
import json
import os
import sys
from collections.abc import Callable
from dataclasses import asdict
from typing import Protocol

import neuralforge as nf

from .results import OURS, Row
from .turns import noting_failure


class Worker(Protocol):
    """A request's step names a further method, which takes the row and the request's argument."""

    context: nf.Context

    def tidy(self) -> bool: ...


def answer_requests(make_worker: Callable[[], Worker], torch_version: str) -> None:
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # whatever the libraries print is no answer
    gc.disable()  # freeing a tensor may wait for the device, which would break a capture
    try:
        worker = make_worker()
    except (OSError, nf.Error) as error:
        print(json.dumps({"error": str(error)}), file=answers)
        return
    print(json.dumps({"device": worker.context.name, "torch": torch_version}), file=answers)
    for line in sys.stdin:
        request = json.loads(line)
        row = Row(**request["row"])
        with noting_failure(row, OURS):
            getattr(worker, request["step"])(row, request["argument"])
        print(json.dumps({"row": asdict(row), "usable": worker.tidy()}), file=answers)
