"""Errors, lifetimes, threads, files and tools. Nothing here needs PyTorch."""

import copy
import gc
import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import neuralforge as nf
import numpy as np
import pytest
from neuralforge import _headers, _library, errors, nn

ROOT = Path(__file__).parents[2]


def run_python(code: str, *more_paths: Path) -> subprocess.CompletedProcess[str]:
    paths = os.pathsep.join(map(str, [Path(nf.__file__).parents[1], *more_paths]))
    return subprocess.run(
        [sys.executable, "-c", code], env=os.environ | {"PYTHONPATH": paths}, capture_output=True, text=True
    )


def test_declarations_are_the_headers() -> None:
    parsed = _headers.parse(ROOT / "include" / "neuralforge")
    assert json.dumps(parsed) == json.dumps(_library.DECLARATIONS)
    assert all(_library.raw(name) for name in parsed["functions"])
    assert set(errors._BY_STATUS) == {code for name, code in parsed["constants"].items() if name.startswith("NF_ERR_")}


def test_the_context_is_usable_after_each_error(device: str, tmp_path: Path) -> None:
    x = nf.ones(2, 3, device=device)
    (tmp_path / "bad.npy").write_bytes(b"not an array at all")
    mistakes = [
        (errors.ShapeError, lambda: x @ x),
        (errors.DTypeError, lambda: x @ x.T.to(nf.int32)),
        (errors.ArgumentError, lambda: nf.functional.dropout(x, 2)),
        (errors.BadIndexError, lambda: x[[5]].tolist()),
        (errors.BadIndexError, lambda: x[[5]].to("cpu")),
        (errors.OutOfMemoryError, lambda: nf.zeros(2**58, device=device)),
        (errors.ReadOnlyError, lambda: x.expand(2, 2, 3).copy_(0)),
        (errors.AutogradError, lambda: x.sum().backward()),
        (errors.FileError, lambda: nf.load_npy(tmp_path / "absent.npy", device=device)),
        (errors.FormatError, lambda: nf.load_npy(tmp_path / "bad.npy", device=device)),
        (errors.UnavailableError, lambda: nf.Context(f"cuda:{nf.cuda_device_count()}")),
        (OverflowError, lambda: x.softmax(2**32)),
        (TypeError, lambda: nf.functional.linear(x, np.ones((2, 3)))),
        (TypeError, lambda: x + np.ones(3)),
        (TypeError, lambda: copy.copy(x)),
        (IndexError, lambda: x[2]),
    ]
    for error, mistake in mistakes:
        with pytest.raises(error, match=r"\w"):
            mistake()
        assert (x + 1).tolist() == [[2] * 3] * 2


def test_numbers_are_not_rounded() -> None:
    big = 2**60 + 1
    assert (nf.tensor([big]) + big).item() == 2 * big
    assert (np.float32(2) * nf.tensor([1.5])).tolist() == [3]
    with pytest.raises(OverflowError):
        nf.full(1, big)


def test_in_place_operators_write() -> None:
    layer = nn.Linear(2, 1)
    before = layer.weight.numpy()
    layer(nf.ones(2)).backward()
    with pytest.raises(nf.Error):
        layer.weight -= 1
    with nf.no_grad():
        layer.weight -= layer.weight.grad
    np.testing.assert_array_equal(layer.weight.numpy(), before - 1)
    x = nf.zeros(2, 2)
    x[0] += 3
    x[x == 0] = 7
    assert x.tolist() == [[3, 3], [7, 7]] and "7" in repr(x)


def test_everything_is_freed_in_any_order() -> None:
    gc.collect()
    before = nf.context().memory_stats()["in_use"]
    where = nf.Context("cpu")
    model = nn.Linear(8, 8, device=where)
    cycle = [model, nf.optim.Lion(model.parameters()), model(nf.ones(8, device=where)).sum()]
    cycle[2].backward(retain_graph=True)
    cycle[1].step()
    cycle.append(cycle)
    weight, expected = model.weight, model.weight.tolist()
    del where, model, cycle
    gc.collect()
    assert weight.tolist() == expected
    del weight
    assert nf.context().memory_stats()["in_use"] == before


def test_threads_keep_their_own_modes_and_errors(device: str) -> None:
    weight = nf.Parameter(nf.ones(4, device=device))

    def work(i: int) -> nf.Tensor:
        for _ in range(50):
            with nf.no_grad():
                assert not (weight * i).requires_grad
            with pytest.raises(errors.ShapeError, match=str(1000 + i)):
                weight.reshape(1000 + i)
            (weight * 1).sum().backward()
        return weight * i

    with ThreadPoolExecutor(4) as pool:
        assert [each.tolist() for each in pool.map(work, range(8))] == [[i] * 4 for i in range(8)]
    assert weight.grad.tolist() == [400] * 4


def test_a_captured_step_trains_a_tied_model(device: str) -> None:
    model = nn.Sequential(nn.Embedding(8, 16, device=device), nn.Linear(16, 8, device=device))
    model[1].weight = model[0].weight
    assert [name for name, _ in model.named_parameters()] == ["0.weight", "1.bias"]
    tokens, optimizer = nf.arange(8, device=device), nf.optim.AdamW(model.parameters(), lr=0.1)
    optimizer.set_schedule("cosine", warmup_steps=2, decay_steps=200)
    optimizer.set_max_grad_norm(1)
    with pytest.raises(errors.CaptureError), tokens.context.capture():
        tokens.tolist()
    with tokens.context.capture() as graph:
        optimizer.zero_grad()
        with nf.autocast(nf.bfloat16):
            loss = nf.functional.cross_entropy(model(tokens), tokens.flip(0))
        loss.backward()
        optimizer.step()
    graph.launch()
    first = loss.item()
    for _ in range(59):
        graph.launch()
    assert optimizer.step_count().item() == 60 and loss.item() < first / 5


def test_files(device: str, tmp_path: Path) -> None:
    saved, loaded = nn.LSTM(3, 2, device=device), nn.LSTM(3, 2, device=device)
    nf.save_safetensors(tmp_path / "model.safetensors", saved.state_dict(), {"größe": "2"})
    archive = nf.Archive(tmp_path / "model.safetensors")
    assert archive.metadata["größe"] == "2" and archive.get("absent") is None
    with pytest.raises(errors.ShapeError):
        nn.LSTM(3, 3).load_state_dict(archive)
    loaded.load_state_dict(archive)
    assert [each.tolist() for each in loaded.parameters()] == [each.tolist() for each in saved.parameters()]
    nf.save_npy(tmp_path / "x.npy", saved.weight_ih_l0.T)
    np.testing.assert_array_equal(np.load(tmp_path / "x.npy"), saved.weight_ih_l0.numpy().T)


def test_profile_and_doctor() -> None:
    with nf.Profile() as profile, nf.profile_range("two products"):
        nf.ones(4, 4) @ nf.ones(4, 4)
    assert "matmul" in profile.table()
    assert any(event.get("name") == "two products" for event in json.loads(profile.trace())["traceEvents"])
    assert nf.__version__ in nf.doctor(self_test=False)


def test_nvidias_wheels_are_offered_to_the_library(tmp_path: Path) -> None:
    folders = [tmp_path / "nvidia" / name / "lib" for name in ("cu13", "cublas")]
    for folder in folders:
        folder.mkdir(parents=True)
    done = run_python("import os, neuralforge; print(os.environ['NF_CUDA_LIBRARY_PATH'])", tmp_path)
    assert set(map(str, folders)) <= set(done.stdout.strip().split(":"))


def test_the_notebook_runs() -> None:
    cells = json.loads((ROOT / "python" / "examples" / "quickstart.ipynb").read_text())["cells"]
    sources = [
        "".join(cell["source"])
        for cell in cells
        if "install" not in cell["metadata"].get("tags", ()) and cell["cell_type"] == "code"
    ]
    done = run_python("\n".join(sources))
    assert (done.returncode, done.stderr) == (0, "")
    assert "[11.0, 22.0, 33.0]" in done.stdout and "matmul" in done.stdout
    assert float(re.findall(r"accuracy (\S+)", done.stdout)[-1]) > 0.95


def test_the_guides_code_runs(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)
    done = run_python("\n".join(re.findall(r"```python\n(.*?)```", (ROOT / "docs/guides/python.md").read_text(), re.S)))
    assert (done.returncode, done.stderr) == (0, "") and (tmp_path / "model.safetensors").exists()


def test_a_slow_path_warns_once_at_the_callers_line(monkeypatch: pytest.MonkeyPatch) -> None:
    if " avx2" not in Path("/proc/cpuinfo").read_text():
        pytest.skip("OpenBLAS's oldest kernels count as slow only where the processor has AVX2")
    monkeypatch.setenv("OPENBLAS_CORETYPE", "Prescott")
    monkeypatch.setenv("PYTHONWARNINGS", "always")
    done = run_python("import neuralforge as nf\nx = nf.ones(256, 256)\nprint((x @ x @ x)[0, 0].item())")
    assert done.stdout == "65536.0\n" and done.stderr.count("SlowPathWarning") == 1
    assert re.match(r"<string>:3: SlowPathWarning: .*OPENBLAS_CORETYPE", done.stderr)
