"""Checkpoints, moving and freezing, backward passes of one's own, ranks, LoRA and the loader."""

import gc
import os
import signal
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import neuralforge as nf
import numpy as np
import pytest
from neuralforge import _callbacks, errors, nn
from neuralforge import functional as F

pytestmark = pytest.mark.cpu


class Scaled(nn.Linear):
    def __init__(self, **where: Any) -> None:
        super().__init__(4, 4, **where)
        self.scale = nf.Parameter(nf.ones(4, **where))

    def forward(self, x: nf.Tensor) -> nf.Tensor:
        return super().forward(x) * self.scale


class Model(nn.Module):
    """Has each kind of state: a layer with extras, one under two names, a tie, and a buffer that is a view."""

    def __init__(self, dropout: float = 0, **where: Any) -> None:
        self.first, self.blocks = Scaled(**where), nn.Sequential(nn.Linear(4, 4, **where), nn.Dropout(dropout))
        self.again, self.head = self.blocks[0], nn.Linear(4, 4, bias=False, **where)
        self.head.weight = self.table = nf.Parameter(nf.randn(4, 4, **where))
        self.register_buffer("shift", nf.randn(4, **where).reshape(1, 4))

    def forward(self, x: nf.Tensor) -> nf.Tensor:
        return self.head(self.again(self.blocks(self.first(x + self.shift).tanh()))) @ self.table


def values(model: nn.Module) -> dict[str, Any]:
    return {name: value.tolist() for name, value in model.state_dict().items()}


def step(model: nn.Module, optimizer: nf.optim.Optimizer, x: nf.Tensor) -> None:
    optimizer.zero_grad()
    model(x).square().mean().backward()
    optimizer.step()


def test_a_run_resumes_exactly(tmp_path: Path) -> None:
    rows = nf.randn(10, 4)

    def run(resume: bool) -> dict[str, Any]:
        model, loader = Model(0.5), nf.data.DataLoader(rows, 3, shuffle=True)
        optimizer = nf.optim.AdamW(model.parameters(), lr=0.1)
        if resume:
            assert nf.load_checkpoint(tmp_path / "run", model, optimizer, loader=loader) == [7, 2**60]
        for x in loader:
            step(model, optimizer, x)
            if optimizer.step_count().item() == 1:
                nf.save_checkpoint(tmp_path / "run", model, optimizer, [7, 2**60], loader=loader)
        assert optimizer.step_count().item() == 4
        return values(model)

    assert run(False) == run(True)
    other = Model()
    before = values(other)
    with pytest.raises(errors.ArgumentError, match="adamw"):
        nf.load_checkpoint(tmp_path / "run", other, nf.optim.SGD(other.parameters()))
    assert values(other) == before
    other.load_weights(tmp_path / "run", "model.")
    assert other.shift.tolist() == nf.load(tmp_path / "run")["model.shift"].tolist() != before["shift"]
    other.save_weights(tmp_path / "weights")
    nf.save(other.state_dict(), tmp_path / "same.pt")
    for name in ("weights", "same.pt"):
        assert {key: value.tolist() for key, value in nf.load(tmp_path / name).items()} == values(other)


def test_a_model_moves_with_its_ties_and_objects() -> None:
    model, x = Model(), nf.randn(2, 4)
    expected, table, optimizer = model(x).numpy(), model.table, nf.optim.SGD(model.parameters())
    model.first.bias.requires_grad = False
    assert model.to("cpu") is model
    step(model, nf.optim.SGD(model.parameters(), lr=0), x)
    model.to("sim:1", nf.float64)
    assert {(each.device, each.dtype) for each in model.state_dict().values()} == {("sim:1", nf.float64)}
    assert model.table is model.head.weight is table and not model.first.bias.requires_grad
    np.testing.assert_allclose(model(x.to(table)).numpy(), expected, rtol=1e-4, atol=1e-5)
    with pytest.raises(errors.ArgumentError, match="nf_module_to_device"):
        optimizer.step()
    with pytest.raises(errors.ArgumentError, match="tied"):
        nn.Sequential(tied := nn.Linear(4, 4, device="sim:1").double(), nn.ReLU())
        tied.weight = table
        tied.cpu()


def test_frozen_parameters_stay() -> None:
    model = Model()
    optimizer, before = nf.optim.AdamW(model.parameters()), values(model)
    model.requires_grad_(False).first.scale.requires_grad_()
    step(model, optimizer, nf.randn(2, 4))
    assert [name for name, value in values(model).items() if value != before[name]] == ["first.scale"]
    assert model.num_parameters(only_trainable=True) == 4


def test_a_sequence_fuses_its_norm_relu_and_pool() -> None:
    model, x = nn.Sequential(nn.BatchNorm2d(2), nn.ReLU(), nn.MaxPool2d(2)), nf.randn(2, 2, 6, 6)
    for size in (2, 3):
        model[2].kernel_size = size
        with nf.Profile() as profile:
            y = model(x)
        assert "relu" not in profile.table()
        np.testing.assert_allclose(y.numpy(), F.max_pool2d(model[0](x).relu(), size).numpy(), atol=1e-6)


# ---- Functions ----


class Power(nf.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: nf.Tensor, n: int, scale: nf.Tensor) -> Any:
        assert not nf.is_grad_enabled()
        lower, ctx.n = x ** (n - 1), n
        y = lower * x * scale
        ctx.save_for_backward(lower, scale, y)
        return y, x.argmax()

    @staticmethod
    def backward(ctx: Any, dy: nf.Tensor, _: None) -> Any:
        lower, scale, y = ctx.saved_tensors
        return dy * ctx.n * lower * scale, None, (dy * y).sum() / scale


def test_a_function_with_its_own_backward_pass() -> None:
    x, scale = nf.tensor([1.0, 2.0], nf.float64, requires_grad=True), nf.tensor(2.0, nf.float64, requires_grad=True)
    y, largest = Power.apply(x, 3, scale)
    y.sum().backward()
    assert (y.tolist(), largest.item(), x.grad.tolist(), scale.grad.item()) == ([2, 16], 1, [6, 24], 9)
    assert nf.autograd.gradcheck(lambda x, n, scale: Power.apply(x, n, scale)[0], (x, 3, scale))
    with pytest.raises(errors.AutogradError):
        nf.autograd.gradcheck(lambda x: x.detach() * x, x)
    y = Power.apply(x, 2, scale)[0]
    scale.data.add_(1)
    with pytest.raises(errors.AutogradError):
        y.sum().backward()
    del y, largest
    gc.collect()
    assert not _callbacks.HELD


def test_recomputing_gives_the_same_gradients() -> None:
    model, x, calls, results = Model(0.5), nf.Parameter(nf.randn(3, 4)), [], []
    model.register_forward_hook(lambda *_: calls.append(nf.is_grad_enabled()))
    for run in (model, lambda x: nf.autograd.recompute(model, x)):
        nf.manual_seed(1)
        model.zero_grad(), x.zero_grad()
        with nf.autocast():
            loss = run(x).float().sin().sum()
        with nf.no_grad():
            loss.backward()
            assert not (x * 1).requires_grad
        results.append([each.grad.tolist() for each in (x, *model.parameters())])
    assert results[0] == results[1] and calls == [True] * 3


def function_of(forward: Callable[..., Any], backward: Callable[..., Any]) -> Any:
    return type("Own", (nf.autograd.Function,), {"forward": forward, "backward": backward}).apply


def test_an_exception_passes_through_c() -> None:
    x = nf.Parameter(nf.ones(2))
    mistakes = [
        (ZeroDivisionError, lambda _, x: 1 / 0, None),
        (TypeError, lambda _, x: 3, None),
        (errors.ShapeError, lambda _, x: x.reshape(3), None),
        (KeyError, lambda _, x: x, lambda *_: {}[0]),
        (TypeError, lambda _, x: x, lambda *_: "gradient"),
        (errors.ShapeError, lambda _, x: x, lambda *_: nf.ones(3)),
    ]
    for error, forward, backward in mistakes:
        with pytest.raises(error):
            function_of(forward, backward)(x).sum().backward()
        assert (x * 2).requires_grad and x.grad.tolist() == [0, 0]


@pytest.mark.usefixtures("interruptible")
def test_an_interrupt_before_a_callback_is_not_lost() -> None:
    def interrupt(frame: Any, event: str, _: Any) -> None:
        if event == "call" and frame.f_code.co_name == "guarded":
            os.kill(os.getpid(), signal.SIGINT)

    loss = function_of(lambda _, x: x, lambda _, dy: dy)(nf.Parameter(nf.ones(())))
    with pytest.raises(KeyboardInterrupt):
        sys.setprofile(interrupt)
        try:
            loss.backward()
        finally:
            sys.setprofile(None)


# ---- Ranks ----


def on_two_ranks(work: Callable[[nf.distributed.Communicator, nf.Context], Any]) -> list[Any]:
    identity = nf.distributed.make_id()

    def run(rank: int) -> Any:
        where = nf.Context("cpu")
        where.manual_seed(rank)
        with nf.distributed.Communicator(where, id=identity, rank=rank, size=2, timeout=60) as comm:
            return work(comm, where)

    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(run, range(2)))


def test_collectives() -> None:
    def work(comm: nf.distributed.Communicator, where: nf.Context) -> Any:
        x = nf.tensor([1.0, 2.0], device=where) * (comm.rank + 1)
        comm.set_timeout(50), comm.barrier()
        with pytest.raises(errors.CommError):
            comm.all_gather(x[comm.rank :])
        results = comm.all_gather(x), comm.reduce_scatter(x), comm.broadcast(x.clone(), 1), comm.all_reduce(x, "mean")
        return comm.transport, comm.size, *(each.tolist() for each in results)

    assert on_two_ranks(work) == [("threads", 2, [[1, 2], [2, 4]], each, [2, 4], [1.5, 3]) for each in (3, 6)]
    with nf.distributed.Communicator() as alone:
        assert (alone.size, nf.distributed.local_rank()) == (1, 0)
    with pytest.raises(ValueError, match="closed"):
        alone.barrier()


def test_two_ranks_train_as_one_does(tmp_path: Path) -> None:
    rows = nf.randn(8, 4)

    def work(comm: nf.distributed.Communicator, where: nf.Context) -> Any:
        model = Model(device=where)
        parallel, optimizer = (
            nf.distributed.DataParallel(model, comm),
            nf.optim.Adam(model.parameters(), 0.1, shard=comm),
        )
        nf.save_checkpoint(tmp_path / "start", model, optimizer, comm=comm)
        for x in nf.data.DataLoader(rows, 2, rank=comm.rank, ranks=2, device=where):
            optimizer.zero_grad()
            parallel.backward(model(x).square().mean())
            optimizer.step()
        return values(model)

    first, second = on_two_ranks(work)
    model = Model()
    nf.load_checkpoint(tmp_path / "start", model, optimizer := nf.optim.Adam(model.parameters()))
    for x in rows.split(4):
        step(model, optimizer, x)
    assert first == second
    for name, expected in values(model).items():
        np.testing.assert_allclose(first[name], expected, atol=1e-4)


# ---- LoRA ----


def test_an_adapter_trains_saves_loads_and_merges(tmp_path: Path) -> None:
    model, other, x = Model(), Model(), nf.randn(5, 4)
    other.load_state_dict(model.state_dict())
    before = values(model)
    with pytest.raises(errors.ArgumentError, match="haed"):
        nf.lora.attach(model, ["first", "haed"])
    nf.lora.attach(model, ["first", "head"], rank=2)
    trained = [name for name, each in model.named_parameters() if each.requires_grad]
    assert trained == [f"{layer}.lora_{factor}.weight" for layer in ("first", "head") for factor in "AB"]
    optimizer = nf.optim.SGD(model.parameters(), lr=0.01)
    for _ in range(2):
        step(model, optimizer, x)
    expected = model(x).numpy()
    assert not np.allclose(other(x).numpy(), expected) and before.items() <= values(model).items()
    nf.lora.save(model, tmp_path / "adapter", "model.")
    nf.lora.load(other, tmp_path / "adapter", "model.")
    assert other(x).tolist() == expected.tolist()
    factor = model.head.lora_A
    nf.lora.merge(model)
    np.testing.assert_allclose(model(x).numpy(), expected, rtol=1e-4, atol=1e-5)
    assert (
        values(model).keys() == before.keys() and model.table.tolist() == before["table"] != model.head.weight.tolist()
    )
    with pytest.raises(errors.ArgumentError):
        factor.set_recompute()


# ---- The loader ----


def test_the_loader_reads_tensors_arrays_and_files(tmp_path: Path) -> None:
    np.save(tmp_path / "rows.npy", np.arange(10, 17))
    np.arange(30, dtype=np.uint16).tofile(tmp_path / "tokens")
    tokens = nf.data.Tokens(tmp_path / "tokens", 6, stride=4, token_bytes=2)
    dataset = nf.data.TensorDataset(nf.arange(7), np.arange(7.0), tmp_path / "rows.npy", tokens)
    loader = nf.data.DataLoader(dataset, batch_size=3, shuffle=True)
    epochs = [list(loader), list(loader)]
    orders = [nf.cat([batch[0] for batch in epoch]).tolist() for epoch in epochs]
    assert sorted(orders[0]) == sorted(orders[1]) == list(range(len(dataset))) and orders[0] != orders[1]
    for number, real, row, window in epochs[0]:
        assert number.tolist() == real.tolist() == (row - 10).tolist() == (window[:, 0] // 4).tolist()
    assert (len(loader), loader.samples, loader.epoch) == (3, 7, 2)
    with pytest.raises(TypeError, match="DataLoader"):
        len(nf.data.TensorDataset("rows.npy"))
    loader.position = 3
    assert loader.advance() == 3 and loader.batch[0].tolist() == orders[0][3:6]
    part = nf.data.DataLoader(nf.arange(9), 2, drop_last=True, subset=range(4, 9))
    assert [each.tolist() for each in part] == [[4, 5], [6, 7]]
    for mistake in ((), [1, 2], (nf.ones(2), nf.ones(3))):
        with pytest.raises((nf.Error, TypeError)):
            list(nf.data.DataLoader(mistake))


def test_each_loop_over_a_loader_is_a_whole_epoch(tmp_path: Path) -> None:
    dataset = nf.data.TensorDataset(nf.arange(5), nf.arange(10, 15))
    loader, whole = nf.data.DataLoader(dataset, 2), [[0, 1], [2, 3], [4]]
    assert [each.item() for each in dataset[1]] == [1, 11] and (len(loader.dataset), loader.batch_size) == (5, 2)
    next(iter(loader))
    assert [x.tolist() for x, _ in loader] == whole
    assert [(x.tolist(), len(list(loader))) for x, _ in loader] == [(each, 3) for each in whole]
    model = nn.Linear(1, 1)
    next(iter(loader))
    nf.save_checkpoint(tmp_path / "run", model, loader=loader)
    nf.load_checkpoint(tmp_path / "run", model, loader=loader)
    assert [x.tolist() for x, _ in loader] == whole[1:]
