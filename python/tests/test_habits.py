"""What a PyTorch user writes gives PyTorch's result, or raises."""

import copy
import math
import operator
import pickle
import string
import sys
import types
from collections.abc import Callable
from typing import Any

import neuralforge as nf
import numpy as np
import pytest
from neuralforge import errors, nn
from neuralforge import functional as F

# ---- Assignments ----


def optimizer() -> nf.optim.Optimizer:
    return nf.optim.SGD(nn.Linear(2, 2).parameters(), lr=0.5)


IGNORED: list[tuple[Callable[[], Any], str]] = [
    (lambda: nn.Linear(2, 2).weight, "data grad requires_grad shape"),
    (lambda: nf.ones(2), "data grad requires_grad device"),
    (lambda: nn.Linear(2, 2, bias=False), "bias in_features"),
    (lambda: nn.BatchNorm(2, track_running_stats=False), "momentum eps running_mean track_running_stats"),
    (lambda: nn.Embedding(2, 2), "padding_idx"),
    (lambda: nn.Conv2d(2, 2, 1), "stride padding_mode"),
    (lambda: nn.MultiheadAttention(2, 1), "out_proj dropout batch_first"),
    (lambda: nn.TransformerEncoder(1, 2, 1, 2), "layers norm"),
    (lambda: nn.LSTM(2, 2), "dropout batch_first"),
    (nn.ReLU, "inplace"),
    (optimizer, "lr momentum param_groups weight_decay"),
    (lambda: nf.Context("cpu"), "device deterministic"),
    (nf.Profile, "enabled"),
    (nf.autocast, "dtype"),
]


@pytest.mark.parametrize(("make", "name"), [(make, name) for make, names in IGNORED for name in names.split()])
def test_an_assignment_with_no_effect_raises(make: Callable[[], Any], name: str) -> None:
    for value in (0, nf.Parameter(nf.ones(2)), nn.Linear(2, 2)):
        with pytest.raises(AttributeError, match="; "):
            setattr(make(), name, value)


def test_a_subclass_has_attributes_of_its_own() -> None:
    class Scaled(nn.BatchNorm):
        def __init__(self, width: int) -> None:
            super().__init__(width, affine=False)
            self.num_features, self.scale = width, nf.Parameter(nf.ones(width))

    layer = Scaled(3)
    assert layer.num_features == 3 and [name for name, _ in layer.named_parameters()] == ["scale"]
    for name, value in (("momentum", 0), ("weight", layer.scale)):
        with pytest.raises(AttributeError):
            setattr(layer, name, value)


def test_assignments_that_work() -> None:
    norm, gelu, x = nn.BatchNorm(1), nn.GELU(), nf.tensor([[1.0], [3.0]])
    norm.training = False
    norm(x)
    assert norm.running_mean.item() == 0
    norm.register_buffer("mask", x)
    assert "mask" in norm.state_dict()
    gelu.approximate = "tanh"
    assert gelu(x).tolist() == F.gelu(x, "tanh").tolist() != F.gelu(x).tolist()
    p = nf.Parameter(x)
    p.sum().backward()
    p.grad *= 3
    assert p.grad.tolist() == [[3], [3]]


def test_state_does_not_leave_a_module_unnoticed() -> None:
    model = nn.Module()
    model.scale, model.head = nf.Parameter(nf.ones(1)), nn.Linear(1, 1)
    model.register_buffer("mean", nf.ones(1))
    for name, value in (("scale", model.scale * 2), ("head", F.relu), ("mean", 0.5)):
        with pytest.raises(TypeError, match=name):
            setattr(model, name, value)
    with pytest.raises(errors.ArgumentError, match="no name matches"):
        model.load_state_dict({"module.scale": nf.ones(1)}, strict=False)
    model.head = model.mean = None
    assert list(model.state_dict()) == ["scale"]


# ---- Names that mean something else in PyTorch ----


@pytest.mark.parametrize("kind", ["attention", "block", "stack"])
def test_a_bool_mask_says_which_way_it_goes(kind: str, device: str) -> None:
    x = nf.randn(3, 2, 8, device=device)
    layer, inputs = {
        "attention": (nn.MultiheadAttention(8, 2, device=device), (x, x, x)),
        "block": (nn.TransformerEncoderLayer(8, 2, 8, device=device), (x,)),
        "stack": (nn.TransformerEncoder(2, 8, 2, 8, device=device), (x,)),
    }[kind]
    future = nf.tensor(np.triu(np.ones((3, 3), bool), 1), device=device)
    added = nf.zeros(3, 3, device=device).masked_fill(future, -math.inf)
    expected = layer.eval()(*inputs, causal=True).numpy()
    for options in ({"blocked": future}, {"allowed": ~future}, {"mask": added}):
        np.testing.assert_allclose(layer(*inputs, **options).numpy(), expected, atol=1e-5)
    for options in ({"mask": future}, {"allowed": added}, {"mask": added, "blocked": future}):
        with pytest.raises(nf.Error, match="blocked"):
            layer(*inputs, **options)


def test_layers_pass_windows_documents_and_caps_on(device: str) -> None:
    x, lengths = nf.randn(6, 2, 8, device=device), nf.tensor([4, 2], dtype=nf.int32, device=device)
    query, key = np.ogrid[:6, :6]
    allowed = nf.tensor((abs(query - key) < 2) & ((query < 4) == (key < 4)), device=device)
    attention, block = nn.MultiheadAttention(8, 2, device=device), nn.TransformerEncoderLayer(8, 2, 8, device=device)
    for layer, inputs in (attention, (x, x, x)), (block.eval(), (x,)):
        got = layer(*inputs, window=2, document_lengths=lengths).numpy()
        np.testing.assert_allclose(got, layer(*inputs, allowed=allowed).numpy(), atol=1e-5)
        with pytest.raises(nf.errors.ArgumentError, match="window is 0"):
            layer(*inputs, window=0)
        with pytest.raises(nf.errors.ArgumentError, match="soft_cap is 0"):
            layer(*inputs, soft_cap=0)
    flat = attention(x, x, x, soft_cap=1e-9).numpy()  # every query then weighs all the keys alike
    np.testing.assert_allclose(flat, flat[:1].repeat(6, 0), atol=1e-5)


def test_attention_is_not_taken_for_a_pair() -> None:
    x = nf.randn(2, 3, 4)
    y = nn.MultiheadAttention(4, 2)(x, x, x)
    with pytest.raises(TypeError, match="no weights"):
        _result, _weights = y
    with pytest.raises(TypeError, match="no weights"):
        y[0]
    assert y[0, ...].tolist() == (y + 0)[0].tolist() == y.tolist()[0]


def test_cross_entropy_finds_or_asks_for_its_axis(device: str) -> None:
    def check(shape: tuple[int, ...], axis: int, **options: int) -> None:
        logits = np.random.default_rng(0).normal(size=shape)
        expected = np.log(np.exp(logits).sum(axis)) - logits.take(1, axis)
        target = nf.ones(expected.shape, dtype=nf.int64, device=device)
        got = F.cross_entropy(nf.tensor(logits, device=device), target, reduction="none", **options)
        np.testing.assert_allclose(got.numpy(), expected)

    with pytest.raises(errors.ShapeError, match="dim=1"):
        check((2, 5, 5), 1)
    check((2, 5, 5), 1, dim=1)
    check((2, 5, 5), -1, dim=-1)
    check((2, 3, 4, 5), 1)
    check((2, 3, 5), -1)


def test_other_names_and_arguments() -> None:
    x = nf.tensor([[1.0, 1.0], [2.0, 5.0]])
    mistakes = [
        lambda: nf.unique(x),
        lambda: x.var(False),
        lambda: nf.zeros(0, nf.float64),
        lambda: x.flatten(2),
        lambda: F.avg_pool2d(x[None, None], 2, divisor_override=0),
        lambda: nn.TransformerEncoderLayer(2, 1, layer_norm_eps=0),
    ]
    for mistake in mistakes:
        with pytest.raises((TypeError, ValueError)):
            mistake()
    assert nf.unique(x, return_counts=False).tolist() == [1, 2, 5]
    assert nf.unique(x, return_counts=True)[1].tolist() == [2, 1, 1]
    assert nf.where(x > 1, True, False).dtype == nf.bool


def test_a_seed_reaches_every_device() -> None:
    nf.context("sim:40")
    nf.manual_seed(77)
    assert nf.rand(4).tolist() == nf.rand(4, device="sim:40").tolist() == nf.rand(4, device="sim:41").tolist()


def test_a_momentum_of_zero_keeps_the_statistics() -> None:
    x, norm = nf.tensor([[1.0], [3.0]]), nn.BatchNorm(1, momentum=0)
    mean, variance = nf.zeros(1), nf.ones(1)
    for y in (norm(x), F.batch_norm(x, mean, variance, training=True, momentum=0)):
        np.testing.assert_allclose(y.numpy(), [[-1], [1]], atol=1e-4)
    assert (norm.running_mean.item(), norm.running_var.item(), mean.item(), variance.item()) == (0, 1, 0, 1)


def test_what_the_guide_says_of_defaults() -> None:
    x, block = nf.randn(4, 2, 8), nn.TransformerEncoderLayer(8, 2, 8)
    assert block(x).tolist() != block(x).tolist()
    assert nf.arange(3)[nf.tensor([-1])].tolist() == [2]
    with pytest.raises(IndexError):
        nf.arange(3).index_select(0, nf.tensor([-1]))
    where = nf.Context("cpu")
    assert [where.set_tf32(mode) for mode in (True, "conv", False, False)] == [False, True, "conv", False]
    assert [nf.context("cpu").set_fp8(mode) for mode in (True, "wide", "all", False)] == [False, True, "wide", "all"]


# ---- In-place operators ----

VIEWS: dict[str, Callable[[nf.Tensor], nf.Tensor]] = {
    "row": lambda x: x[0],
    "row by a tensor": lambda x: x[nf.tensor(0)],
    "slice": lambda x: x[:, :1],
    "new axis": lambda x: x[None],
    "iteration": lambda x: next(iter(x)),
    "T": lambda x: x.T,
    "transpose": lambda x: x.transpose(0, 1),
    "flatten": lambda x: x.flatten(),
    "view": lambda x: x.view(4),
    "expand": lambda x: x.expand(1, 2, 2),
    "split": lambda x: x.split(1)[0],
    "detach": lambda x: x.detach(),
    "einsum": lambda x: nf.einsum("ii->i", x),
    "DLPack": nf.from_dlpack,
}
UPDATES = [operator.iadd, operator.isub, operator.imul, operator.itruediv, operator.ipow]


@pytest.mark.parametrize("name", VIEWS)
def test_no_write_with_gradients_misses_a_view(name: str) -> None:
    x, bias = nf.full((2, 2), 3.0), nf.Parameter(nf.full((), 2.0))
    view = VIEWS[name](x)
    for update in UPDATES:
        for target in (view, x):
            with pytest.raises(errors.AutogradError, match=r"x = x \+ y"):
                update(target, bias)
    assert x.tolist() == [[3, 3], [3, 3]]


USES: list[Callable[[nf.Tensor], Any]] = [
    repr,
    len,
    np.array,
    np.from_dlpack,
    nf.Parameter,
    nn.Linear(2, 2),
    lambda x: x.tolist(),
    lambda x: x.to(nf.float64),
    lambda x: x.requires_grad,
    lambda x: x[0],
    lambda x: x + 1,
    lambda x: nf.ones(2) * x,
    lambda x: nf.cat([nf.ones(2), x]),
    lambda x: x.copy_(0),
    lambda x: operator.iadd(x, 1),
]


@pytest.mark.parametrize("update", UPDATES)
def test_the_old_tensor_raises_after_a_write_with_gradients(update: Any) -> None:
    old = nf.ones(2)
    assert update(old, nf.Parameter(nf.ones(2))).requires_grad
    for use in USES:
        with pytest.raises(errors.AutogradError, match=r"replaced.*x = x \+ y"):
            use(old)


def test_a_replaced_tensor_is_freed() -> None:
    where = nf.Context("cpu")
    bias = nf.Parameter(nf.ones((), device=where))
    total, used = nf.ones(1 << 16, device=where), []
    for _ in range(3):
        total += bias
        used.append(where.memory_stats()["in_use"])
    assert used[0] == used[-1]


def test_a_write_with_gradients_reaches_the_name_on_the_left(device: str) -> None:
    bias = nf.Parameter(nf.ones(2, device=device))
    held = [nf.ones(4, device=device).reshape(2, 2)]  # a view, but the only one left
    state = types.SimpleNamespace(x=nf.ones(2, device=device))
    held[0] += bias
    state.x += bias
    held[0] *= bias
    state.x *= state.x
    assert state.x.tolist() == [4, 4] and state.x.requires_grad
    held[0].sum().backward()
    assert held[0].tolist() == [[2, 2], [2, 2]] and bias.grad.tolist() == [6, 6]
    with pytest.raises(errors.ShapeError):
        operator.iadd(nf.ones(1, device=device), bias)
    for seen_elsewhere in (bias.grad, nn.BatchNorm(2, device=device).running_mean):
        with pytest.raises(errors.AutogradError):
            seen_elsewhere += bias
    batch = nf.ones(2, device=device)
    with pytest.raises(errors.AutogradError), batch.context.capture():
        batch += bias
    with nf.autocast():
        assert operator.iadd(nf.ones(2, dtype=nf.bfloat16, device=device), bias).dtype == nf.bfloat16


def test_a_capture_takes_numbers_in_place_of_tensors(device: str) -> None:
    x = nf.arange(4, device=device)
    with x.context.capture() as graph:
        x[0] = 7
        odd = x & 1
    graph.launch()
    assert (x.tolist(), odd.tolist()) == ([7, 1, 2, 3], [1, 1, 0, 1])


@pytest.mark.parametrize("update", [operator.iand, operator.ior, operator.ixor])
def test_logical_operators_write_through_a_view(update: Any) -> None:
    expected, other = np.array([[True, True, False, False]]), np.array([True, False, True, False])
    x = nf.tensor(expected)
    update(x[0], nf.tensor(other))
    update(expected[0], other)
    assert x.tolist() == expected.tolist()


_IN_PLACE = [name for name in operator.__all__ if name[0] == "i" and f"__{name[1:]}__" in vars(nf.Tensor)]


@pytest.mark.parametrize("name", sorted(set(_IN_PLACE) - {"imatmul"}))  # PyTorch's @= makes a new tensor too
def test_every_in_place_operator_writes_through_a_view(name: str) -> None:
    expected = np.array([[7, 9]], np.float32 if name == "itruediv" else np.int64)
    x = nf.tensor(expected)
    getattr(operator, name)(x[0], 2)
    getattr(operator, name)(expected[0], 2)
    assert x.tolist() == expected.tolist()


def test_a_copy_that_pytorch_makes_a_view_refuses_writes() -> None:
    x = nf.zeros(2, 4)
    for part in x.unfold(1, 2, 2), x[nf.tensor(0)], x[nf.tensor(0), nf.tensor(1)], x.diagonal(), x.T.view(8):
        with pytest.raises(nf.errors.ReadOnlyError):
            part.copy_(1)


def test_an_index_of_rank_0_acts_as_an_int() -> None:
    x, same = (nf.arange(24).reshape(2, 3, 4).clone() for _ in range(2))
    last, columns, values = nf.tensor(-1), nf.tensor([3, 1]), nf.arange(6).reshape(3, 2)
    assert x[last, :, columns].tolist() == same[-1, :, columns].tolist() == [[15, 13], [19, 17], [23, 21]]
    x[last, :, columns] = same[-1, :, columns] = values
    x[last, last, last] = same[-1, -1, -1] = 50
    assert x.tolist() == same.tolist()


def test_a_number_is_not_cut_to_fit_a_tensor() -> None:
    x = nf.tensor([1, 5])
    for call in lambda: x & 1.5, lambda: x << 0.5, lambda: x.add_(0.5), lambda: x.div_(2), lambda: (x > 0).mul_(2):
        with pytest.raises(nf.errors.DTypeError):
            call()
    assert (x.clamp(x * 0, 2.5).tolist(), ((x > 0) & 2).tolist(), x.tolist()) == ([1, 2.5], [0, 0], [1, 5])


def test_a_capture_promotes_and_writes_through_a_reshape(device: str) -> None:
    x, counts = nf.zeros(2, 2, device=device), nf.arange(4, device=device)
    with x.context.capture() as graph:
        before = x + 1
        x.view(-1).add_(counts / 2)
        after = x * (x > 0.5)
    graph.launch()
    graph.launch()
    assert (before.tolist(), after.tolist()) == ([[1, 1.5], [2, 2.5]], [[0, 1], [2, 3]])


# ---- NumPy's scalars ----


@pytest.mark.parametrize("wrap", [np.int64, np.int32, np.uint32, np.array])
def test_numpys_integers_are_integers(wrap: Any) -> None:
    n, yes = 16777217, nf.tensor([True])
    results = [nf.full((1,), wrap(n)), nf.arange(wrap(n), wrap(n + 1)), nf.where(yes, wrap(n), wrap(0))]
    results += [nf.tensor([0]) + wrap(n), nf.tensor([0, n])[wrap(1)]]
    assert [(each.dtype, each.item()) for each in results] == [(nf.int64, n)] * 5


def test_numpys_scalars_lose_nothing() -> None:
    assert nf.full(1, np.True_).dtype == nf.bool
    assert (nf.tensor([1, 0]) == np.True_).tolist() == [True, False]
    assert nf.tensor([[np.float64(0.1), 1.0]]).tolist() == [[0.1, 1]]
    assert nf.tensor([np.float32(1), 0.1]).dtype == nf.float32
    with pytest.raises(OverflowError):
        nf.tensor([0]).masked_fill(nf.tensor([True]), np.int64(2**60 + 1))
    with pytest.raises(TypeError):
        nf.ones(1).clamp(np.complex64(1j))


# ---- DLPack's refusals ----


def test_refusals_are_buffer_errors() -> None:
    class Spent:
        def __dlpack_device__(self) -> tuple[int, int]:
            return 1, 0

        def __dlpack__(self, **_: Any) -> None:
            return None

    refusals = [
        lambda: nf.from_dlpack(np.arange(4.0)[::-1], copy=False),
        lambda: nf.from_dlpack(np.zeros(2, np.complex64)),
        lambda: nf.from_dlpack(np.zeros(2, np.int16)),
        lambda: nf.from_dlpack(np.zeros([1] * 9)),
        lambda: nf.from_dlpack(Spent()),
        lambda: nf.ones(1).__dlpack__(dl_device=(2, 999)),
        lambda: nf.ones(1, device="sim:0").__dlpack__(),
    ]
    for refusal in refusals:
        with pytest.raises(BufferError) as raised:
            refusal()
        assert isinstance(pickle.loads(pickle.dumps(raised.value)), BufferError)
    x = nf.ones(1)
    with pytest.raises(BufferError), x.context.capture():
        x.__dlpack__()


# ---- Growth ----


def test_a_module_list_grows_linearly() -> None:
    def calls(count: int) -> int:
        events = []
        sys.setprofile(lambda *_: events.append(None))
        try:
            layers = nn.ModuleList(nn.ReLU() for _ in range(count))
            assert [layers[i] for i in range(len(layers))] == list(layers)
        finally:
            sys.setprofile(None)
        return len(events)

    assert calls(400) < 5 * calls(100)


def test_a_module_list_follows_its_attributes() -> None:
    a, b, c, d = (nn.ReLU() for _ in range(4))
    layers = nn.ModuleList([a, b])
    copy.copy(layers).append(c)
    delattr(layers, "0")
    layers.append(c)
    assert list(layers) == [b, c]
    setattr(layers, "1", d)
    assert list(layers) == [child for _, child in layers.named_children()] == [d, c]


@pytest.mark.parametrize("count", [51, 400, 4000])
def test_einsum_of_many_operands(count: int) -> None:
    """A chain of matrices, in which each link is the elementwise product of many, given in any order."""
    random, letters = np.random.default_rng(0), string.ascii_letters
    links = random.permutation(count) % 51
    values = random.uniform(0.9, 1.1, (count, 2, 2))
    equation = ",".join(letters[link : link + 2] for link in links) + "->aZ"
    expected = np.linalg.multi_dot([values[links == link].prod(0) for link in range(51)])
    np.testing.assert_allclose(nf.einsum(equation, *nf.tensor(values)).numpy(), expected, rtol=1e-11)


@pytest.mark.parametrize("dtype", [nf.float32, nf.bfloat16])
def test_a_write_that_would_miss_the_tensor_raises(device: str, dtype: nf.DType) -> None:
    x = nf.zeros(2, dtype=dtype, device=device)
    for array in (x.numpy(), np.asarray(x)):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 1
    own = np.array(x)
    own[0] = 1
    assert (own.tolist(), x.tolist()) == ([1, 0], [0, 0])
