"""Files as torch.export really saves them, against PyTorch's results, gradients and state.

On a GPU that PyTorch can use, they are also exported there.
"""

import copy
import shutil
import zipfile
from collections import namedtuple
from collections.abc import Callable
from pathlib import Path
from typing import Any

import neuralforge as nf
import numpy as np
import pytest
from neuralforge import errors

torch = pytest.importorskip("torch")
pytree = pytest.importorskip("torch.utils._pytree")
nn, F, Dim = torch.nn, torch.nn.functional, torch.export.Dim
pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")

FORMS: dict[str, Callable[[Any], Any]] = {
    "as exported": lambda program: program,
    "functional": lambda program: program.run_decompositions({}),
    "decomposed": lambda program: program.run_decompositions(),
}
each_form = pytest.mark.parametrize("form", FORMS)


@pytest.fixture
def path(tmp_path: Path) -> Path:
    torch.manual_seed(0)
    return tmp_path / "model.pt2"


def module(forward: Callable[..., Any], **parts: Any) -> Any:
    """Tensors that are not Parameters become buffers."""
    made = type("Model", (nn.Module,), {"forward": forward})()
    for name, part in parts.items():
        is_buffer = torch.is_tensor(part) and not isinstance(part, nn.Parameter)
        (made.register_buffer if is_buffer else made.__setattr__)(name, part)
    return made


def each_tensor(function: Callable[[Any], Any], tree: Any) -> Any:
    return pytree.tree_map_only(torch.Tensor, function, tree)


def save(
    path: Path, model: Any, *arguments: Any, form: str = "as exported", device: str = "cpu", **options: Any
) -> Path:
    origin = device if torch.cuda.is_available() else "cpu"
    arguments, options = each_tensor(lambda x: x.to(origin, copy=True), (arguments, options))
    program = torch.export.export(copy.deepcopy(model).to(origin), arguments, **options)
    torch.export.save(FORMS[form](program), path)
    return path


def ours(tree: Any, device: str = "cpu") -> Any:
    return each_tensor(lambda x: nf.from_dlpack(x.detach()).to(device).clone(), tree)


def assert_close(found: Any, expected: Any, tolerance: float = 1e-5) -> None:
    found = found if isinstance(found, (tuple, list)) else [found]
    leaves = [torch.as_tensor(each).detach() for each in pytree.tree_leaves(expected) if each is not None]
    for x, y in zip(found, leaves, strict=True):
        assert (x.shape, f"torch.{x.dtype.name}") == (y.shape, str(y.dtype))
        np.testing.assert_allclose(x.numpy(), y.double().numpy(), rtol=tolerance, atol=tolerance)


def assert_follows(loaded: nf.ExportedModel, model: Any, device: str, *arguments: Any, **keywords: Any) -> None:
    """In its results, in what it writes to its inputs and its state, and in its gradients, eagerly and by `infer`."""
    for run in (loaded, loaded.infer, loaded.infer):
        theirs, mine = copy.deepcopy((arguments, keywords)), ours((arguments, keywords), device)
        expected, found = model(*theirs[0], **theirs[1]), run(*mine[0], **mine[1])
        assert_close(found, expected)
        assert_close([x for x in pytree.tree_leaves(mine) if isinstance(x, nf.Tensor)], tensors_of(theirs))
        assert loaded.state_dict().keys() == model.state_dict().keys()
        assert_close([loaded.state_dict()[name] for name in model.state_dict()], list(model.state_dict().values()))
        if run is loaded and any(p.requires_grad for p in model.parameters()):
            model.zero_grad(), loaded.zero_grad()
            sum((y * y).sum() for y in tensors_of(expected) if y.requires_grad).backward()
            sum((y * y).sum() for y in pytree.tree_leaves(found) if y.requires_grad).backward()
            parameters = dict(loaded.named_parameters())
            assert parameters.keys() == dict(model.named_parameters()).keys()
            for name, p in model.named_parameters():
                assert parameters[name].requires_grad == p.requires_grad
                if p.grad is not None:
                    assert_close(parameters[name].grad, p.grad, 1e-4)


def tensors_of(tree: Any) -> list[Any]:
    return [each for each in pytree.tree_leaves(tree) if torch.is_tensor(each)]


# ---- What is in a graph ----


@each_form
def test_in_place_ops_reach_views_buffers_and_inputs(device: str, path: Path, form: str) -> None:
    def forward(self: Any, x: Any, log: Any) -> Any:
        y = self.linear(x)
        row, columns = y[1], y.t()
        y[:, 1::2] *= 3
        row.add_(1)
        y.view(-1)[-1] = 7
        copied = columns.reshape(-1)
        copied += 1
        y[x[:, 0] > 0] = 0.5
        self.calls.add_(1)
        self.last[:2].copy_(y[0, :2].detach())
        log[0].mul_(2)
        torch.add(log[0], 1, out=log[1])
        return y.relu_(), copied * self.calls, columns + 0

    model = module(forward, linear=nn.Linear(3, 4), calls=torch.tensor(0), last=torch.zeros(3))
    x, log = torch.randn(3, 3), torch.randn(2, 2)
    loaded = nf.ExportedModel(save(path, model, x, log, form=form, device=device), device=device)
    assert_follows(loaded, model, device, x, log)


def test_writes_pass_through_a_dropout_that_is_off(device: str, path: Path) -> None:
    def forward(self: Any, x: Any) -> Any:
        y = self.linear(x) * 1
        left, right = y[:, :2], y[:, 2:]
        first, second = F.dropout(left, 0.5, training=False), F.dropout(right, 0.0)
        first += 1
        right *= 2
        return y, second + 0

    model, x = module(forward, linear=nn.Linear(3, 4)), torch.randn(2, 3)
    assert_follows(nf.ExportedModel(save(path, model, x, device=device), device=device), model, device, x)


def off(x: Any) -> Any:
    return F.dropout(x, 0.5, training=False)


CHANGES_OF_VIEW: dict[str, tuple[Callable[..., Any], str]] = {
    "after a dropout": (lambda self, x, y: (off(y).t_(), y + 0), "another name"),
    "before a dropout": (lambda self, x, y: (off(y), y.unsqueeze_(0)), "another name"),
    "beside a dropout": (lambda self, x, y: (off(y), off(y).transpose_(0, 1) + 0), "another name"),
    "of the gradient's path": (lambda self, x, y: (off(y).detach_(), y + 0), "another name"),
    "of an input": (lambda self, x, y: off(x).t_() + y, "an input"),
    "of a buffer": (lambda self, x, y: self.table.t_() + y, "a stored tensor"),
    "of a buffer's rank": (lambda self, x, y: self.table.unsqueeze_(0) + y, "a stored tensor"),
}


@pytest.mark.parametrize("change", CHANGES_OF_VIEW)
def test_a_change_of_view_that_would_be_lost_is_refused(path: Path, change: str) -> None:
    rest, words = CHANGES_OF_VIEW[change]
    model = module(lambda self, x: rest(self, x, self.linear(x)), linear=nn.Linear(3, 3), table=torch.randn(3, 3))
    with pytest.raises(errors.UnavailableError, match=rf"_\.default on .*{words}.*without the underscore"):
        nf.ExportedModel(save(path, model, torch.randn(3, 3)))


def test_other_changes_of_view_are_followed(path: Path) -> None:
    def forward(self: Any, x: Any) -> Any:
        y = self.linear(x)
        row, turned = y[0], off(y).t_()
        turned[1].add_(self.table.t_()[0, 1])
        self.table.t_().detach_()
        return off(turned).unsqueeze_(0) + 0, row + 0, x.new_ones(x.shape[0])

    model = module(forward, linear=nn.Linear(3, 4), table=torch.randn(2, 2))
    loaded = nf.ExportedModel(save(path, model, torch.ones(2, 3), dynamic_shapes=[{0: Dim.DYNAMIC}]))
    assert_follows(loaded, model, "cpu", torch.randn(5, 3))


@pytest.mark.parametrize("state", [torch.zeros(2, 3), torch.zeros(3, dtype=torch.float16)])
def test_a_copy_that_decomposing_dropped_is_refused_where_it_mattered(path: Path, state: Any) -> None:
    x = torch.randn(2, 3)
    for read in lambda last: last, lambda last: last.float().sum():
        model = module(lambda self, x, read=read: read(self.last.copy_(x[0])), last=state.clone())
        assert_follows(nf.ExportedModel(save(path, model, x)), model, "cpu", x)
        with pytest.raises(errors.UnavailableError, match=r'into "last"; save the result of export as it is'):
            nf.ExportedModel(save(path, model, x, form="functional"))
    model = module(lambda self, x: (self.last.copy_(x[0]), x + 1)[1], last=state.clone())
    assert_follows(nf.ExportedModel(save(path, model, x, form="functional")), model, "cpu", x)


def test_writes_pass_through_views_of_a_list(device: str, path: Path) -> None:
    def forward(self: Any, x: Any) -> Any:
        y = self.linear(x) * 1
        turned, summed = torch.einsum("ij->ji", y), torch.einsum("ij->j", y)
        turned[0].mul_(2)
        summed.add_(1)
        torch.broadcast_tensors(x, y)[1].add_(1)
        grid = torch.meshgrid(x[0], y[1], indexing="ij")[1]
        y[1].sub_(3)
        return y, turned + 0, summed, grid + 0

    model, x = module(forward, linear=nn.Linear(3, 3)), torch.randn(2, 3)
    assert_follows(nf.ExportedModel(save(path, model, x, device=device), device=device), model, device, x)


@pytest.mark.parametrize("spread", [lambda y: y.expand(2, 4), lambda y: y.unfold(0, 2, 1)])
def test_a_write_to_part_of_an_overlapping_view_is_refused(path: Path, spread: Callable[[Any], Any]) -> None:
    def forward(self: Any, x: Any) -> Any:
        y = x * 2
        spread(y)[0].add_(1)
        return y

    with pytest.raises(errors.UnavailableError, match="a part of the overlapping result"):
        nf.ExportedModel(save(path, module(forward), torch.randn(4)), device="cpu")


def test_copies_of_a_norms_statistics_keep_their_values(device: str, path: Path) -> None:
    def forward(self: Any, x: Any) -> Any:
        self.before.copy_(self.norm.running_mean)
        variance = self.norm.running_var.to(x.dtype, copy=True)
        joined = torch.cat([self.norm.running_var])
        return self.norm(x) + self.before, variance + 0, joined + 0

    model, x = module(forward, norm=nn.BatchNorm1d(3, affine=False), before=torch.zeros(3)), torch.randn(5, 3)
    assert_follows(nf.ExportedModel(save(path, model, x, device=device), device=device), model, device, x)


def test_a_norm_updates_statistics_that_the_model_has_just_made(device: str, path: Path) -> None:
    def forward(self: Any, x: Any) -> Any:
        mean, variance = x.new_zeros(3), x.new_ones(3)
        return F.batch_norm(x, mean, variance, training=True), mean + variance

    model, x = module(forward), torch.randn(5, 3)
    assert_follows(nf.ExportedModel(save(path, model, x, device=device), device=device), model, device, x)


@pytest.mark.parametrize("batch", [1, 3])
def test_an_lstms_final_states(path: Path, batch: int) -> None:
    def forward(self: Any, x: Any) -> Any:
        hidden, cell = self.lstm(x)[1]
        return self.linear(torch.cat([hidden[-2], hidden[-1]], -1)), cell.sum(0).relu_(), hidden.view(-1, 4)

    model = module(forward, lstm=nn.LSTM(3, 4, 2, bidirectional=True), linear=nn.Linear(8, 2))
    x = torch.randn(5, batch, 3)
    assert_follows(nf.ExportedModel(save(path, model, x), device="cpu"), model, "cpu", x)


def test_no_grad_regions_stop_gradients(device: str, path: Path) -> None:
    def forward(self: Any, x: Any) -> Any:
        with torch.no_grad():
            scale = self.linear(x).abs()
            with torch.autocast(x.device.type, enabled=False):
                scale = scale.float() + 1
        return self.linear(x) * scale + self.linear(x).detach()

    model, x = module(forward, linear=nn.Linear(3, 3)), torch.randn(2, 3)
    assert_follows(nf.ExportedModel(save(path, model, x, device=device), device=device), model, device, x)


@each_form
def test_autocast_regions_choose_dtypes(device: str, path: Path, form: str) -> None:
    def forward(self: Any, x: Any) -> Any:
        with torch.autocast(x.device.type, torch.bfloat16):
            low = F.gelu(self.linear(x))
            with torch.autocast(x.device.type, enabled=False):
                high = self.linear(x)
            return low, high, low @ high.t(), F.mse_loss(low, high)

    model, x = module(forward, linear=nn.Linear(8, 8)), torch.randn(4, 8)
    found = nf.ExportedModel(save(path, model, x, form=form, device=device), device=device)(ours(x, device))
    assert_close(found, model(x), 2e-2)
    assert_close(found[1], model(x)[1])


def test_autocast_may_surround_the_export(device: str, path: Path) -> None:
    def forward(self: Any, x: Any) -> Any:
        y = self.linear(x)
        return y, y.prod(), F.layer_norm(y, [3]), y.softmax(-1), y.exp()

    origin = device if torch.cuda.is_available() else "cpu"
    model, x = module(forward, linear=nn.Linear(3, 3)).to(origin), torch.randn(2, 3, device=origin)
    with torch.autocast(origin.partition(":")[0], torch.bfloat16):
        save(path, model, x, device=device)
        expected = each_tensor(torch.Tensor.cpu, model(x))
    assert_close(nf.ExportedModel(path, device=device)(ours(x, device)), expected, 3e-2)


@each_form
def test_training_mode_updates_statistics(device: str, path: Path, form: str) -> None:
    model = nn.Sequential(nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.ReLU(inplace=True), nn.Flatten(), nn.Linear(16, 2))
    x = torch.randn(3, 2, 4, 4)
    loaded = nf.ExportedModel(save(path, model, x, form=form, device=device), device=device)
    assert loaded.training
    assert_follows(loaded, model, device, x)
    with pytest.raises(errors.ArgumentError, match="exported in training mode"):
        loaded.eval()(ours(x, device))

    evaluator = nf.ExportedModel(save(path, model.eval(), x, form=form, device=device), device=device)
    assert not evaluator.training
    assert_follows(evaluator, model, device, x)


@each_form
def test_dropout_draws_afresh(device: str, path: Path, form: str) -> None:
    x = torch.ones(4000)
    loaded = nf.ExportedModel(save(path, nn.Dropout(0.75), x, form=form, device=device), device=device)
    first, second = (loaded.infer(ours(x, device)).numpy() for _ in range(2))
    assert set(first) == {0, 4} and 0.85 < first.mean() < 1.15 and (first != second).any()


def test_ties_constants_and_frozen_parameters(device: str, path: Path) -> None:
    def forward(self: Any, tokens: Any) -> Any:
        return self.head(self.table(tokens) * self.gain + self.positions + self.plain) + torch.tensor(
            [1.0] * 5, device=tokens.device
        )

    strided = nn.Parameter(torch.randn(9, 4)[3::2].t()[1], requires_grad=False)
    model = module(forward, table=nn.Embedding(5, 3), head=nn.Linear(3, 5), gain=strided, unused=nn.Linear(1, 1))
    model.head.weight = model.table.weight
    model.register_buffer("positions", torch.randn(2, 3), persistent=False)
    model.plain = torch.tensor(2)
    tokens = torch.tensor([4, 0])
    loaded = nf.ExportedModel(save(path, model, tokens, device=device), device=device)
    assert_follows(loaded, model, device, tokens)
    nf.optim.SGD(loaded.parameters(), 1.0).step()
    torch.optim.SGD(model.parameters(), 1.0).step()
    assert_close(loaded.infer(ours(tokens, device)), model(tokens), 1e-4)


@pytest.mark.parametrize(
    ("saved", "loaded"), [("float32", "bfloat16"), ("float32", "float16"), ("bfloat16", "float32")]
)
def test_weights_are_converted(device: str, path: Path, saved: str, loaded: str) -> None:
    model = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).eval().to(getattr(torch, saved))
    x = torch.randn(2, 5, 16).to(getattr(torch, saved))
    converted = nf.ExportedModel(save(path, model, x, device=device), device=device, dtype=nf.DType[loaded])
    assert {p.dtype.name for p in converted.parameters()} == {loaded}
    assert_close(converted(ours(x, device)), model(x), 5e-2)
    assert_close(converted.infer(ours(x, device).to(nf.DType[loaded])), model(x), 5e-2)


@pytest.mark.parametrize("repeat", ["each head", "all heads"])
def test_masks_from_shapes_and_repeated_heads(device: str, path: Path, repeat: str) -> None:
    def forward(self: Any, x: Any) -> Any:
        batch, length, _ = x.shape
        places = torch.ones(length, device=x.device).cumsum(0).long() - 1
        causal = self.table[places][:, None] >= places
        almost = causal | (places[:, None] + places == 2 * length - 3)
        additive = torch.zeros(length, length, device=x.device).masked_fill(~causal, torch.finfo(x.dtype).min)
        q, k, v = self.linear(x).unflatten(2, (8, 8)).transpose(1, 2).split([4, 2, 2], 1)
        k, v = (each[:, :, None, :, :] if repeat == "each head" else each[:, None] for each in (k, v))
        k, v = (each.expand(batch, 2, 2, length, 8).reshape(batch, 4, length, 8) for each in (k, v))
        results = [F.scaled_dot_product_attention(q, k, v, mask) for mask in (causal, almost, additive)]
        turned = x.transpose(0, 1) * 2
        return *results, causal, F.layer_norm(turned, [3]) + turned

    model = module(forward, linear=nn.Linear(3, 64))
    model.register_buffer("table", torch.arange(16), persistent=False)
    save(path, model, torch.ones(2, 5, 3), device=device, dynamic_shapes=[{1: Dim.DYNAMIC}])
    loaded = nf.ExportedModel(path, device=device)
    for length in 4, 7:
        assert_follows(loaded, model, device, torch.randn(2, length, 3))


def test_draws_are_not_folded(device: str, path: Path) -> None:
    model = module(lambda self, x: x + torch.rand(50, device=x.device).sqrt())
    loaded = nf.ExportedModel(save(path, model, torch.zeros(50), device=device), device=device)
    draws = []
    for seed in 1, 1, 2:
        nf.manual_seed(seed, device=device)
        draws.append(loaded.infer(nf.zeros(50, device=device)).tolist())
    assert draws[0] == draws[1] != draws[2]


# ---- Checkpoints ----


def layered(heads: int = 2, spelled: int = 2, dilation: int = 1, window: int = 3, groups: int = 2, **block: Any) -> Any:
    def forward(self: Any, x: Any) -> Any:
        tokens = self.block(self.stem(x).flatten(2).mT)
        return self.attention(tokens, tokens, tokens)[0]

    conv, pool = nn.Conv2d(1, 8, 3, padding=dilation, dilation=dilation), nn.MaxPool2d(window, 1, window // 2)
    return module(
        forward,
        stem=nn.Sequential(conv, nn.BatchNorm2d(8), nn.GroupNorm(groups, 8), pool),
        block=nn.TransformerEncoderLayer(8, heads, 8, batch_first=True, **block),
        attention=nn.MultiheadAttention(8, spelled, 0.1, batch_first=True),
    )


def test_a_checkpoint_refuses_a_model_whose_layers_have_other_settings(path: Path) -> None:
    checkpoint, x = path.with_name("run.safetensors"), torch.ones(2, 1, 3, 3)
    saved = nf.ExportedModel(save(path, layered(), x))
    nf.save_checkpoint(checkpoint, saved)
    for settings, words in [
        ({"heads": 4}, "attention head_size=2"),
        ({"spelled": 1}, "attention head_size=8"),
        ({"dilation": 2}, "conv padding=2 dilation=2"),
        ({"window": 5}, "max_pool window=5"),
        ({"groups": 4}, "group_norm .* groups=4"),
        ({"activation": "gelu"}, "gelu"),
        ({"norm_first": True}, "layer_norm"),
        ({"layer_norm_eps": 1e-3}, "layer_norm eps=1.00000e-03"),
    ]:
        other = nf.ExportedModel(save(path, layered(**settings), x))
        with pytest.raises(errors.ArgumentError, match=f'but "{words}'):
            nf.load_checkpoint(checkpoint, other)
    alike = nf.ExportedModel(save(path, layered(dropout=0.3).eval(), torch.ones(1, 1, 4, 5)))
    nf.load_checkpoint(checkpoint, alike)
    assert all(x.equal(y) for x, y in zip(alike.parameters(), saved.parameters(), strict=True))


# ---- Signatures ----

Pair = namedtuple("Pair", "left right")
pytree._register_namedtuple(Pair, serialized_type_name="test_import.Pair")


@pytest.mark.parametrize("strict", [False, True])
def test_keyword_and_nested_arguments(path: Path, strict: bool) -> None:
    def forward(self: Any, pair: Any, absent: Any, batch: Any, *, scale: Any, twice: bool) -> Any:
        total = (pair.left - pair.right + batch["a"][0] * batch["a"][1] - batch["b"]) * scale
        return {"total": total * 2 if twice else total, "none": None, "parts": [pair.left, batch["b"].long()]}

    model, (a, b, c, d, e, scale) = module(forward), torch.randn(6, 2).unbind()
    arguments = Pair(a, b), None, {"a": [c, d], "b": e}
    loaded = nf.ExportedModel(save(path, model, *arguments, kwargs={"scale": scale, "twice": True}, strict=strict))
    assert [port.name for port in loaded.inputs] == [
        "pair.left",
        "pair.right",
        "batch.a.0",
        "batch.a.1",
        "batch.b",
        "scale",
    ]
    assert loaded.outputs == (("total", nf.float32, (2,)), ("parts.0", nf.float32, (2,)), ("parts.1", nf.int64, (2,)))

    expected = model(*arguments, scale=scale, twice=True)
    assert_close(loaded(*ours(arguments), scale=ours(scale)), expected)
    assert_close(loaded.infer(**ours({"scale": scale, "batch": {"b": e, "a": (c, d)}, "pair": Pair(a, b)})), expected)
    assert_close(loaded(*ours([a, b, c, d, e, scale])), expected)
    for keywords in ({}, {"scale": ours(scale), "twice": False}, {"scale": ours(scale), "pair": ours(Pair(a, b))}):
        with pytest.raises(TypeError, match=r"takes \(pair.left, "):
            loaded(*ours(arguments), **keywords)


@each_form
def test_dynamic_sizes_and_their_ranges(device: str, path: Path, form: str) -> None:
    def forward(self: Any, x: Any, longer: Any) -> Any:
        batch, length = x.shape
        halves = x.reshape(batch * length // 2, 2) * length**-0.5
        return halves, longer[:, 1:] + torch.arange(length, device=x.device), batch * length

    model, half = module(forward), Dim("half", min=3, max=8)
    shapes = [{0: Dim("batch"), 1: length} for length in (2 * half, 2 * half + 1)]
    save(path, model, torch.ones(3, 8), torch.ones(3, 9), form=form, device=device, dynamic_shapes=shapes)
    loaded = nf.ExportedModel(path, device=device, max_graphs=2)
    assert loaded.inputs[0].shape == (None, None)
    for batch, length in (1, 6), (5, 16), (2, 10), (1, 6):
        assert_follows(loaded, model, device, torch.randn(batch, length), torch.randn(batch, length + 1))
    for x, longer in ((2, 4), (2, 5)), ((2, 18), (2, 19)), ((2, 7), (2, 8)), ((2, 8), (3, 9)), ((8,), (2, 9)):
        for run in loaded, loaded.infer:
            with pytest.raises(errors.ShapeError, match="export"):
                run(nf.ones(*x, device=device), nf.ones(*longer, device=device))


def test_guards_refuse_another_branch(path: Path) -> None:
    def forward(self: Any, batch: Any, *, y: Any) -> Any:
        x = batch["x"]
        return x + 1 if x.shape[0] % 3 == 0 and x.shape[0] > y.shape[0] else x - 1

    shapes = {"batch": {"x": {0: Dim.AUTO}}, "y": {0: Dim.AUTO}}
    save(path, module(forward), {"x": torch.ones(6)}, kwargs={"y": torch.ones(4)}, dynamic_shapes=shapes)
    loaded = nf.ExportedModel(path)
    assert loaded(nf.ones(9), nf.ones(5)).tolist() == [2] * 9
    for x, y in (7, 4), (6, 6):
        with pytest.raises(errors.ShapeError, match="exported only for"):
            loaded(nf.ones(x), nf.ones(y))


@each_form
def test_assertions_and_sizes_that_depend_on_data(device: str, path: Path, form: str) -> None:
    def forward(self: Any, x: Any, count: Any) -> Any:
        torch._assert_async((x < 100).all(), "too large")
        n = count.item()
        torch._check(n >= 1)
        torch._check(n <= 4)
        return x[x > 0] * 2, x.narrow(0, 0, n).to(torch.float64)

    model, x = module(forward), torch.tensor([1.0, -2, 3, 4, -5])
    loaded = nf.ExportedModel(save(path, model, x, torch.tensor(2), form=form, device=device), device=device)
    assert_follows(loaded, model, device, -x, torch.tensor(3))
    for bad in (x, torch.tensor(5)), (x * 100, torch.tensor(2)):
        with pytest.raises(nf.Error, match="assert"):
            loaded.infer(*ours(bad, device))


def test_an_integer_may_be_an_input(path: Path) -> None:
    model = module(lambda self, x, times: x.repeat(times) + times)
    loaded = nf.ExportedModel(save(path, model, torch.ones(2), 3, dynamic_shapes=(None, Dim.DYNAMIC)))
    assert_follows(loaded, model, "cpu", torch.randn(2), 5)
    with pytest.raises(errors.DTypeError, match="times is f32"):
        loaded(nf.ones(2), 2.5)


# ---- Files ----


@pytest.mark.parametrize("folder", ["", "a/b/"])
def test_an_archive_may_be_packed_again(path: Path, folder: str) -> None:
    model, x = nn.Linear(300, 200), torch.randn(2, 300)
    with zipfile.ZipFile(save(path, model, x)) as archive:
        archive.extractall(path.parent / "tree" / folder)
    root = path.parent / "tree" / ("" if folder else "model")
    assert_close(nf.ExportedModel(shutil.make_archive(str(path), "zip", root))(ours(x)), model(x))


def test_an_archive_may_exceed_4_gib(path: Path) -> None:
    model, x, large = nn.Linear(3, 2), torch.randn(3), path.with_name("large.pt2")
    with zipfile.ZipFile(save(path, model, x)) as source, large.open("wb") as file:
        file.write(b"PK\3\4")
        file.seek(2**32)  # a hole, which takes no room
        with zipfile.ZipFile(file, "w") as archive:
            for name in source.namelist():
                archive.writestr(name, source.read(name))
    assert_close(nf.ExportedModel(large)(ours(x)), model(x))


def test_other_files_are_named(path: Path) -> None:
    model = nn.Linear(2, 2)
    whole = save(path, model, torch.ones(2)).read_bytes()
    writers = {
        "torch.save, which has no graph": lambda: torch.save(model.state_dict(), path),
        "a pickle, as from torch.save": lambda: torch.save(model, path, _use_new_zipfile_serialization=False),
    }
    if hasattr(torch.jit, "save"):  # later releases have no TorchScript
        writers["TorchScript"] = lambda: torch.jit.save(torch.jit.trace(model, torch.ones(2)), path)
    for words, write in writers.items():
        write()
        with pytest.raises(errors.FormatError, match=rf"{words}.*torch\.export\.save"):
            nf.ExportedModel(path)
    for length in range(1, len(whole), 97):
        path.write_bytes(whole[:length])
        with pytest.raises(errors.FormatError, match="cut short"):
            nf.ExportedModel(path)


def test_all_that_is_unsupported_is_named_at_once(path: Path) -> None:
    def forward(self: Any, x: Any) -> Any:
        with torch.no_grad():
            spectrum = torch.fft.rfft(x).abs()
        return spectrum, torch.linalg.eigvalsh(x), torch.special.bessel_j0(x)

    with pytest.raises(errors.UnavailableError, match=r"fft_rfft.*complex64.*linalg_eigvalsh.*special_bessel_j0"):
        nf.ExportedModel(save(path, module(forward), torch.eye(2)))
