"""Layers and optimizers, against torch.nn and torch.optim with the same state."""

from typing import Any

import neuralforge as nf
import pytest

torch = pytest.importorskip("torch")

from differential import compare, to_ours  # noqa: E402

BLOCK = {"dim_feedforward": 12, "dropout": 0.0, "activation": "gelu", "batch_first": True, "norm_first": True}
LAYERS = {
    "Linear": lambda nn: nn.Linear(8, 3, bias=False),
    "LayerNorm": lambda nn: nn.LayerNorm(8, 0.1),
    "RMSNorm": lambda nn: nn.RMSNorm(8, 0.1),
    "GroupNorm": lambda nn: nn.GroupNorm(2, 4),
    "BatchNorm": lambda nn: (nn.BatchNorm if nn is nf.nn else nn.BatchNorm1d)(4, 0.1, 0.3),
    "Conv1d": lambda nn: nn.Conv1d(4, 6, 3, 2, 1, groups=2),
    "Conv2d": lambda nn: nn.Conv2d(4, 2, (3, 1), padding=(1, 0), dilation=2),
    "ConvTranspose2d": lambda nn: nn.ConvTranspose2d(4, 2, 2, 2, output_padding=1),
    "Sequential": lambda nn: nn.Sequential(nn.Linear(8, 5), nn.GELU(), nn.Dropout(0), nn.Linear(5, 2), nn.ReLU()),
    "MultiheadAttention": lambda nn: nn.MultiheadAttention(8, 2, batch_first=True),
    "TransformerEncoderLayer": lambda nn: nn.TransformerEncoderLayer(8, 2, **BLOCK),
    "TransformerEncoder": lambda nn: (
        nn.TransformerEncoder(2, 8, 2, **BLOCK)
        if nn is nf.nn
        else nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, **BLOCK), 2, enable_nested_tensor=False)
    ),
    "RNN": lambda nn: nn.RNN(8, 3, 2, nonlinearity="relu"),
    "GRU": lambda nn: nn.GRU(8, 3, batch_first=True),
    "LSTM": lambda nn: nn.LSTM(8, 3, 2, bidirectional=True),
}


def flat(results: Any) -> list[Any]:
    return [leaf for each in results for leaf in flat(each)] if isinstance(results, tuple) else [results]


def pair(name: str, device: str) -> tuple[Any, Any]:
    torch.manual_seed(0)
    nf.set_default_device(device)
    try:
        ours, theirs = LAYERS[name](nf.nn), LAYERS[name](torch.nn)
    finally:
        nf.set_default_device("cpu")
    ours.load_state_dict({key: to_ours(value, "cpu") for key, value in theirs.state_dict().items()})
    return ours, theirs


def compare_state(ours: Any, theirs: Any) -> None:
    for (key, value), (their_key, expected) in zip(ours.state_dict().items(), theirs.state_dict().items(), strict=True):
        assert key == their_key
        compare(key, value, expected, "float32", 2e-5)


@pytest.mark.parametrize("name", LAYERS)
def test_layer(name: str, device: str) -> None:
    ours, theirs = pair(name, device)
    x = torch.randn(3, 4, *[5] * ("2d" in name), 8)
    count = 3 if name == "MultiheadAttention" else 1
    for training in (True, False):
        got, expected = ours.train(training)(*[to_ours(x, device)] * count), theirs.train(training)(*[x] * count)
        for a, b in zip(flat(got), flat(expected[0] if count == 3 else expected), strict=True):
            compare(name, a, b, "float32", 2e-5)
        flat(got)[0].sin().sum().backward()
        flat(expected)[0].sin().sum().backward()
    for (key, a), b in zip(ours.named_parameters(), theirs.parameters(), strict=True):
        compare(key, a.grad, b.grad, "float32", 5e-5)
    compare_state(ours, theirs)


@pytest.mark.parametrize("name", ["SGD", "Adam", "AdamW"])
def test_optimizer(name: str, device: str) -> None:
    ours, theirs = pair("Linear", device)
    options = {"momentum": 0.9, "nesterov": True} if name == "SGD" else {"betas": (0.8, 0.9), "eps": 1e-3}
    x = torch.randn(6, 8)
    for library, model, batch in ((nf, ours, to_ours(x, device)), (torch, theirs, x)):
        optimizer = getattr(library.optim, name)(model.parameters(), lr=0.05, weight_decay=0.1, **options)
        for _ in range(5):
            optimizer.zero_grad()
            (model(batch) ** 2).mean().backward()
            optimizer.step()
    compare_state(ours, theirs)


def test_recompute(device: str) -> None:
    ours, theirs = pair("TransformerEncoderLayer", device)
    ours.set_recompute()
    x = torch.randn(3, 4, 8)
    ours(to_ours(x, device)).sin().sum().backward()
    theirs(x).sin().sum().backward()
    for (key, a), b in zip(ours.named_parameters(), theirs.parameters(), strict=True):
        compare(key, a.grad, b.grad, "float32", 5e-5)
    loss = ours(to_ours(x, device)).sum()
    ours.eval()
    with pytest.raises(nf.Error, match="cannot be recomputed"):
        loss.backward()
