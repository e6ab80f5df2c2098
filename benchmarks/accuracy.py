#!/usr/bin/env python3
"""Compares the half-precision error of our kernels with PyTorch's, each against f64 on the same input.

Prints our error over PyTorch's for the output and each gradient, as "root mean square/largest".
Exits with 1 if a ratio is above 2.
"""

import argparse
import contextlib
import math
import os
import re
import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from binding import GELU_FORMS, Context, NeuralforgeError, attention_opts
from torch.nn import functional

DEFAULT_LIBRARY = Path(__file__).resolve().parents[1] / "build/libneuralforge.so"
KERNEL_CHOICES = ("default", "mma", "portable")
LIMIT, NORM_EPS = 2.0, 1e-5

# batch, heads, key heads, queries, keys, d
ATTENTION_SHAPES = (
    (2, 4, 4, 1024, 1024, 64),
    (1, 4, 4, 2048, 2048, 128),
    (1, 2, 2, 1024, 1024, 256),
    (2, 3, 3, 333, 333, 64),
    (1, 8, 2, 1000, 1000, 128),
    (2, 2, 2, 200, 777, 128),
    (1, 2, 2, 257, 257, 256),
    (1, 4, 4, 300, 300, 80),
)


@dataclass(frozen=True)
class Case:
    name: str
    inputs: dict[str, tuple[tuple[int, ...], float]]  # each one's shape and standard deviation
    theirs: Callable[..., torch.Tensor]
    op: str
    last_argument: object  # of our op, after the inputs


def layer_norm(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
    return functional.layer_norm(x, weight.shape, weight, bias, NORM_EPS)


def rms_norm(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    return functional.rms_norm(x, weight.shape, weight, NORM_EPS)


def linear_gelu(form: str, x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
    return functional.gelu(functional.linear(x, weight, bias), approximate=form)


def attention(causal: bool, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    queries, keys = q.shape[2], k.shape[2]
    attend = partial(functional.scaled_dot_product_attention, q, k, v, enable_gqa=q.shape[1] != k.shape[1])
    if causal and queries != keys:  # PyTorch's flag lines up the first query, and ours the last
        return attend(attn_mask=torch.ones(queries, keys, dtype=torch.bool, device=q.device).tril(keys - queries))
    return attend(is_causal=causal)


def memory_bound_cases() -> Iterator[Case]:
    for form, code in GELU_FORMS.items():
        for rows, width in ((1024, 4096), (333, 1001)):
            gelu = partial(functional.gelu, approximate=form)
            yield Case(f"gelu {form} {rows}x{width}", {"x": ((rows, width), 2)}, gelu, "gelu", code)
    for rows, width in ((4096, 384), (4096, 768), (999, 1001), (1024, 4096), (128, 16384)):
        inputs: dict[str, tuple[tuple[int, ...], float]] = {"x": ((rows, width), 1), "w": ((width,), 1)}
        yield Case(f"layernorm {rows}x{width}", inputs | {"b": ((width,), 1)}, layer_norm, "layer_norm", NORM_EPS)
        yield Case(f"rmsnorm {rows}x{width}", inputs, rms_norm, "rms_norm", NORM_EPS)


def tensor_core_cases() -> Iterator[Case]:
    for form, code in GELU_FORMS.items():
        for m, k, n in ((2048, 768, 3072), (512, 4096, 1024), (1000, 1000, 1000), (77, 129, 515)):
            inputs = {"x": ((m, k), 1.0), "w": ((n, k), k**-0.5), "b": ((n,), 1.0)}
            yield Case(f"linear+gelu {form} {m}x{k}x{n}", inputs, partial(linear_gelu, form), "linear_gelu", code)
    for batch, heads, key_heads, queries, keys, d in ATTENTION_SHAPES:
        kv = ((batch, key_heads, keys, d), 1)
        # Wide queries put most of a row's weight on one key, whose rounding then shows in the result.
        for causal, spread, label in ((False, 1, ""), (True, 1, " causal"), (False, 4, " peaked")):
            name = f"attention {batch}x{heads}/{key_heads}x{queries}/{keys}x{d}{label}"
            inputs = {"q": ((batch, heads, queries, d), spread), "k": kv, "v": kv}
            yield Case(name, inputs, partial(attention, causal), "attention", attention_opts(causal))


def run_theirs(case: Case, inputs: list[torch.Tensor], output_grad: torch.Tensor) -> list[torch.Tensor]:
    """The output, then the gradients."""
    leaves = [tensor.detach().requires_grad_() for tensor in inputs]
    output = case.theirs(*leaves)
    return [output.detach(), *torch.autograd.grad(output, leaves, output_grad)]


def run_ours(context: Context, case: Case, inputs: list[torch.Tensor], output_grad: torch.Tensor) -> list[torch.Tensor]:
    with context.scope():
        leaves = [context.call("param", context.upload(tensor)) for tensor in inputs]
        output = context.call(case.op, *leaves, case.last_argument)
        context.call("backward", output, context.upload(output_grad), 0)
        handles = [output, *(context.call("grad", leaf) for leaf in leaves)]
        return [context.download(handle, like) for handle, like in zip(handles, [output_grad, *inputs], strict=True)]


def error_ratios(ours: torch.Tensor, theirs: torch.Tensor, exact: torch.Tensor) -> list[float]:
    """For the root mean square, then for the largest error. A NaN of ours counts as infinitely wrong."""
    ratios = []
    for order in (2, math.inf):
        our, their = (float(torch.linalg.vector_norm(t.double() - exact, order)) for t in (ours, theirs))
        ratio = 1 if our == their == 0 else our / max(their, sys.float_info.min)
        ratios.append(math.inf if math.isnan(ratio) else ratio)
    return ratios


def judge(context: Context, case: Case, dtype: torch.dtype, device: str) -> tuple[float, str]:
    """The worst ratio, and all of them in words."""
    torch.manual_seed(0)
    inputs = [(torch.randn(shape, device=device) * std).to(dtype) for shape, std in case.inputs.values()]
    wide_inputs = [tensor.double() for tensor in inputs]
    output_grad = torch.randn(case.theirs(*wide_inputs).shape, device=device).to(dtype)
    try:
        ours = run_ours(context, case, inputs, output_grad)
    except NeuralforgeError as error:
        return math.inf, str(error)
    theirs, exact = run_theirs(case, inputs, output_grad), run_theirs(case, wide_inputs, output_grad.double())
    ratios = dict(
        zip(["y", *(f"d{name}" for name in case.inputs)], map(error_ratios, ours, theirs, exact), strict=True)
    )
    words = "  ".join(f"{name} {mean:.2f}/{largest:.2f}" for name, (mean, largest) in ratios.items())
    return max(max(pair) for pair in ratios.values()), words


def check_kernels(arguments: argparse.Namespace) -> int:
    if arguments.kernels != "default":
        os.environ["NF_KERNELS"] = arguments.kernels
    os.environ["NF_VENDOR_EPILOGUE"] = "0"  # the kernel under test is ours, not cuBLASLt's
    cases = [*(memory_bound_cases() if arguments.kernels == "default" else ()), *tensor_core_cases()]
    ratios = []
    with contextlib.closing(Context(arguments.library.resolve(), arguments.device)) as context:
        for case in (case for case in cases if re.search(arguments.only, case.name)):
            for name, dtype in (("f16", torch.float16), ("bf16", torch.bfloat16)):
                ratio, words = judge(context, case, dtype, arguments.device)
                ratios.append(ratio)
                mark = "  FAILED" if ratio > LIMIT else ""
                print(f"{arguments.kernels:8} {case.name:40} {name:4}  {words}{mark}", flush=True)
    failures = sum(ratio > LIMIT for ratio in ratios)
    print(
        f"{arguments.kernels}: {failures} of {len(ratios)} above {LIMIT:g}; the worst is {max(ratios, default=0):.2f}"
    )
    return int(failures > 0)


def check_in_a_process(kernels: str) -> subprocess.CompletedProcess[str]:
    """The library reads NF_KERNELS once, so each choice needs a process."""
    command = [sys.executable, __file__, *sys.argv[1:], "--kernels", kernels]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--library", type=Path, default=DEFAULT_LIBRARY, help="the shared library, if not in build/")
    parser.add_argument("--device", default="cuda", help="cuda (the default), cuda:N or cpu")
    parser.add_argument("--kernels", choices=KERNEL_CHOICES, help="one value of NF_KERNELS, in place of each in turn")
    parser.add_argument("--only", default="", metavar="REGEX", help="keep the cases whose names match")
    arguments = parser.parse_args()
    try:
        if not any(re.search(arguments.only, case.name) for case in (*memory_bound_cases(), *tensor_core_cases())):
            parser.error(f"no case matches {arguments.only!r}")
        if arguments.kernels or arguments.device == "cpu":
            arguments.kernels = arguments.kernels or "default"
            return check_kernels(arguments)
    except (OSError, re.error, NeuralforgeError) as error:
        print(f"accuracy.py: {error}", file=sys.stderr)
        return 2
    with ThreadPoolExecutor() as pool:
        runs = list(pool.map(check_in_a_process, KERNEL_CHOICES))
    print("\n".join(run.stdout for run in runs), end="")
    return int(any(run.returncode for run in runs))


if __name__ == "__main__":
    sys.exit(main())
