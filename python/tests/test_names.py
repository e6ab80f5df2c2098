"""The same lines of code, run by this library and by PyTorch, give the same values and gradients."""

import collections
import copy
import importlib
import operator
from pathlib import Path
from typing import Any

import neuralforge as nf
import numpy as np
import pytest

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.cpu

# x and y are [4, 6], z is [2, 3, 4], images is [2, 4, 6, 6], v is [6], and labels is four classes of six.
EXPRESSIONS = """
x.view(2, -1), x.view((3, 8)), z.view_as(x), z.reshape_as(x), v.expand_as(x), m.broadcast_to(v, (2, 6))
x.size(), x.size(-1), x.dim(), x.ndimension(), x.nelement(), x.shape.numel(), x.shape == m.Size([4, 6]), x.stride(0)
x.element_size(), x.nbytes, x.dtype.itemsize, x.is_floating_point(), labels.dtype.is_floating_point, x.is_cuda
x.is_contiguous(), x.t().is_contiguous(), x.is_leaf, (x + 1).is_leaf, x.device.type, m.device("cuda", 1).index
x.chunk(4, 1), x.chunk(3), x[:0].chunk(2), z.unbind(1), x.narrow(1, -3, 2), z.select(-1, 2), m.split(x, 3)
z.flatten(0, 1), m.flatten(images, 1, -2), x.unflatten(1, (2, -1)), z.mT, z.movedim(0, -1), z.swapaxes(0, 2)
x[None, :, None].squeeze(), x[None, :, None].squeeze((0, 2)), x.tile(2), m.tile(v, (2, 2)), m.flip(x, [0])
x.repeat_interleave(2), z.repeat_interleave(3, dim=1), m.permute(z, (2, 0, 1)), m.reshape(x, (-1,))
x.diagonal(), x.diagonal(-1), z.diagonal(1, 2, 0), x.diagonal(9), m.diag(v), v.diag(-2), x.diag(1)
x.float(), x.half().double(), x.bfloat16().float(), x.long(), x.int(), x.bool(), x.abs().byte(), labels.type_as(x)
x.to("cpu", m.float), x.to(dtype=m.half), x.to(device="cpu"), labels.to(x), x.cpu(), x.type(m.long), x.data
m.zeros_like(x), m.ones_like(labels), m.full_like(x, 3), m.zeros_like(x, dtype=m.int), m.zeros(size=(1, 2))
m.empty_like(x).shape, m.rand_like(x).shape, m.randn_like(x).shape, m.randint(1, (2, 3)), m.randint(2, 3, size=(2,))
x.new_zeros(2, 3), x.new_ones((2,)), labels.new_full((2,), 7), x.new_tensor([1]), m.full((2,), fill_value=1.5)
m.as_tensor([1, 2]), m.as_tensor(x) is x, m.from_numpy(np.eye(2)), m.is_tensor(x)
m.normal(x.detach(), 0.0), m.normal(2.0, 0.0, (3,)), m.bernoulli((x > 0).float())
1 << labels, 6 & labels, True ^ (x > 0)
x.detach() // 0.3, x % 0.3, 7 // (labels + 1), 7 % (labels + 1), 2.5 % x.detach(), +x
x.add(y, alpha=2), x.sub(1), x.mul(y), x.div(y), x.div(0.3, rounding_mode="trunc"), x.pow(2), m.pow(2, x), x.neg()
m.exp(x), m.sqrt(x.abs()), x.square(), x.reciprocal(), x.lerp(y, 0.3), x.addcmul(x, y, value=2), x.addcdiv(x, y)
x.eq(y), x.ne(0), x.lt(y), m.le(x, 0), x.gt(y), x.ge(1), 3 in labels, [10, 11, 12, 13, 14, 15][labels[0]]
x.clamp(None, 0.5), m.clip(x, -0.2, 0.2), x.clamp_min(0), x.clamp_max(0), x.where(y > 0, 1.0), m.where(x > 0)
x.mm(y.t()), m.bmm(z, z.mT), x.mv(v), m.outer(v, v), m.matmul(x, v), x.masked_select(v > 0), x.nonzero(as_tuple=True)
x.max(), x.max(1), m.max(x, dim=0, keepdim=True).indices, m.max(x, y), x.min(), z.min(-1).values, (x * 0).max(1)[0]
x.norm("fro"), x.std(), x.std(1, keepdim=True), x.var(0, unbiased=False), m.std(z, (0, 2), correction=0), (x * 0).std()
x.argsort(descending=True), x.sort(0).values, m.topk(x, 2).indices, (x > 0).count_nonzero(1)
m.equal(x, x), m.equal(x, z), m.allclose(x, x + 1e-12), m.isclose(x, y, atol=1), m.softmax(x, 1), m.sum(x, dim=1)
m.concat([x, y]), m.hstack([x, y]), m.hstack([v, v]), m.vstack([v, x]), m.meshgrid(v, x[:, 0], indexing="xy")
f"{x.sum():.3f} {labels[0]}", m.pi, m.iinfo(m.int32).min, m.iinfo(m.uint8).max, (x > 0).mean(dtype=m.float)
[(i.max, i.min, i.eps, i.tiny, i.bits) for i in map(m.finfo, (m.half, m.bfloat16, m.float32, m.double))]
(x * 1).add_(y).mul_(2).sub_(1).div_(3).clamp_(-1, 1).masked_fill_(y > 0, 2).relu_(), F.silu(x * 1, inplace=True)
m.zeros(4, 6).scatter_(1, labels[:, None], 1.0), m.ones(3).zero_(), m.ones(3).fill_(2), m.ones(3).uniform_(2, 3) >= 2
F.relu6(x * 9), F.normalize(x), F.cosine_similarity(x, y), F.cosine_similarity(x, v, -1), F.one_hot(labels)
F.layer_norm(x, (6,), v, v), F.layer_norm(x, [4, 6], y), F.rms_norm(x, (6,), v, 1e-3), F.dropout2d(images, 1.0)
F.scaled_dot_product_attention(images, images, images, is_causal=True), F.scaled_dot_product_attention(z, z, z, scale=2)
F.scaled_dot_product_attention(images[:, :, :3], images, images, is_causal=True)
F.scaled_dot_product_attention(x, y, y), m.ones(2, requires_grad=True).is_leaf
F.nll_loss(x, labels), F.nll_loss(x, labels, v.detach().abs(), ignore_index=3), F.nll_loss(x, labels, reduction="none")
F.smooth_l1_loss(x, y, beta=0.5), F.binary_cross_entropy(x.sigmoid(), (y > 0).double(), reduction="sum")
nn.CrossEntropyLoss(v.detach().abs(), label_smoothing=0.1)(x, labels), nn.NLLLoss()(x, labels), nn.MSELoss()(x, y)
nn.L1Loss(reduction="sum")(x, y), nn.SmoothL1Loss()(x, y), nn.HuberLoss(delta=0.5)(x, y), nn.CosineSimilarity()(x, y)
nn.BCELoss()(x.sigmoid(), y.detach().sigmoid()), nn.BCEWithLogitsLoss()(x, y), nn.KLDivLoss(reduction="sum")(x, y.exp())
(x.argmax(1) == labels).sum() / 4, x * (y > 0), 1.0 - labels, (x > 0) * 1.0, (x > 0) + 1, labels.byte() / 255, 2 / v
labels > 1.5, labels**-0.5, 2.5 // (labels + 1), labels % 1.5, (x > 0) & 1, labels.int() << labels, labels.clamp(0.5)
labels.sqrt(), m.exp(labels), labels.sigmoid(), labels.atan2(labels), m.maximum(x, m.tensor(0)), labels.clamp(v[0])
m.cat([x.float(), y]), m.stack([labels, x[:, 0]]), m.where(x > 0, labels[:, None], 0.5), x.float().where(y > 0, y)
m.where(x > 0, 1, 0.5), m.where(x > 0, x.float(), v[0]), x.masked_fill(y > 0, v[0].float()), x.t().ravel()
(x.detach() / 64).half() * m.tensor(65536.0), labels.half() / m.tensor(65536.0), m.result_type(labels, 1.0) == m.float
(x * 1).mul_(y > 0), m.zeros(4).add_(labels), m.zeros(4, dtype=m.int).copy_(labels * 1.5), labels.int().add_(labels)
m.eye(2, requires_grad=True), m.arange(2.0, requires_grad=True), m.linspace(0, 1, 3, requires_grad=True)
""".strip().splitlines()

LAYERS = """
nn.Sequential(nn.SiLU(), nn.Identity(3), nn.Mish(), nn.LeakyReLU(0.2, True), nn.ELU(2), nn.CELU(), nn.SELU(), nn.Tanh())
nn.Sequential(nn.Hardswish(), nn.Hardtanh(-2, 2), nn.Hardsigmoid(), nn.ReLU6(), nn.Softplus(2), nn.GELU("tanh"))
nn.Sequential(nn.GLU(1), nn.PReLU(2), nn.LogSigmoid(), nn.Sigmoid(), nn.Softmax(dim=1), nn.LogSoftmax(-1))
nn.Sequential(nn.Conv2d(4, 2, 3, 1, "same", 2, 2, False), nn.BatchNorm2d(2), nn.ReLU(inplace=True), nn.MaxPool2d(2))
nn.Sequential(nn.BatchNorm2d(4), nn.MaxPool2d(3, 2, 1, ceil_mode=True), nn.ReLU(), nn.MaxPool2d(2), nn.Dropout2d(0))
nn.Sequential(nn.ZeroPad2d(1), nn.ReflectionPad2d((1, 0, 2, 1)), nn.AvgPool2d(2), nn.Upsample(scale_factor=2))
nn.Sequential(nn.PixelShuffle(2), nn.PixelUnshuffle(3), nn.AdaptiveMaxPool2d(3), nn.AdaptiveAvgPool2d((1, 1)))
nn.Sequential(nn.Flatten(2), nn.ConvTranspose1d(4, 6, 3, 2, 1, 1, 2), nn.BatchNorm1d(6), nn.ReLU(), nn.MaxPool1d(2))
nn.Sequential(nn.Unfold(2), nn.AvgPool1d(2), nn.AdaptiveAvgPool1d(9), nn.Fold(4, 2), nn.Identity())
nn.ConvTranspose2d(4, 2, 2, 2, 0, 1, 2, False, 3)
nn.Sequential(OrderedDict(a=nn.Flatten(), b=nn.Linear(144, 6), c=nn.LayerNorm([6]), d=nn.Unflatten(1, (2, 3))))[:3]
""".strip().splitlines()


def names(m: Any) -> dict[str, Any]:
    random = np.random.default_rng(0)
    shapes = {"x": (4, 6), "y": (4, 6), "z": (2, 3, 4), "images": (2, 4, 6, 6), "v": (6,)}
    leaves = {name: m.tensor(random.normal(size=shape), requires_grad=True) for name, shape in shapes.items()}
    modules = {"m": m, "np": np, "nn": m.nn, "F": importlib.import_module(f"{m.__name__}.nn.functional")}
    return leaves | modules | {"labels": m.tensor([3, 0, 5, 3]), "OrderedDict": collections.OrderedDict}


def flat(value: Any) -> list[Any]:
    return [leaf for each in value for leaf in flat(each)] if isinstance(value, (tuple, list)) else [value]


def assert_same(ours: Any, theirs: Any, tolerance: float = 1e-6) -> None:
    for i, (a, b) in enumerate(zip(flat(ours), flat(theirs), strict=True)):
        if not torch.is_tensor(b):
            assert a == b, i
            continue
        assert (a.dtype.name, a.shape) == (str(b.dtype).removeprefix("torch."), b.shape), i
        np.testing.assert_allclose(
            a.double().numpy(), b.detach().double().numpy(), tolerance, tolerance, err_msg=str(i)
        )


def gradients(results: Any, leaves: list[Any]) -> list[Any]:
    total = sum((each.double().sin().sum() for each in flat(results) if getattr(each, "requires_grad", False)), 0)
    (total + sum(each.sum().double() * 0 for each in leaves)).backward()
    return [each.grad for each in leaves]


@pytest.mark.parametrize("line", EXPRESSIONS)
def test_expression(line: str) -> None:
    outcomes = []
    for scope in (names(nf), names(torch)):
        results = eval(line, scope)
        outcomes.append((results, gradients(results, [scope[name] for name in ("x", "y", "z", "images", "v")])))
    assert_same(outcomes[0][0], outcomes[1][0])
    assert_same(outcomes[0][1], outcomes[1][1], 1e-2 if "half" in line else 1e-6)  # PyTorch rounds a cast's gradient


@pytest.mark.parametrize("op", [operator.add, operator.mul, operator.truediv, operator.lt])
def test_promotion(op: Any) -> None:
    def operands(m: Any) -> list[Any]:
        dtypes = [m.bool, m.uint8, m.int32, m.int64, m.float16, m.bfloat16, m.float32, m.float64]
        return [m.tensor(data).to(dtype) for dtype in dtypes for data in ([1, 4], 2)] + [3, 0.5]

    def results(m: Any) -> list[Any]:
        return [op(a, b) for a in operands(m) for b in operands(m)]

    assert_same(results(nf), results(torch))


WRITES = """
a.view(-1)[::7] = 1
a.flatten()[labels] = 2
a.reshape(2, 12).add_(1)
a[:, :4].reshape(4, 2, 2)[:, 0] = 3
a.contiguous().zero_()
b = a.t().reshape(-1); b += 1
b = a.t().contiguous().view(2, 12); b *= 2
a[:, 0] = labels
""".strip().splitlines()


@pytest.mark.parametrize("line", WRITES)
def test_a_write_reaches_what_it_does_in_pytorch(line: str) -> None:
    scopes = [names(m) | {"a": m.arange(24.0).reshape(4, 6), "b": None} for m in (nf, torch)]
    for scope in scopes:
        exec(line, scope)
    assert_same(*([scope["a"], scope["b"]] for scope in scopes))


def twins(make: Any) -> tuple[Any, Any]:
    torch.manual_seed(0)
    ours, theirs = make(nf).double(), make(torch).double()
    assert ours.load_state_dict(theirs.state_dict()) == ([], [])
    assert list(ours.state_dict()) == list(theirs.state_dict())
    return ours, theirs


def assert_same_model(ours: Any, theirs: Any, run: Any) -> None:
    outcomes = []
    for model, scope in ((ours, names(nf)), (theirs, names(torch))):
        results = run(model, scope)
        trained = [each for each in model.parameters() if each.requires_grad]
        outcomes.append((results, gradients(results, [*trained, scope["images"]]), list(model.state_dict().values())))
    assert_same(*outcomes)


@pytest.mark.parametrize("line", LAYERS)
def test_layers(line: str) -> None:
    ours, theirs = twins(lambda m: eval(line, names(m)))
    assert_same_model(ours, theirs, lambda model, scope: (model(scope["images"]), model.eval()(scope["images"])))


def composite(m: Any) -> Any:
    nn = m.nn

    class Model(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.register_buffer("mask", m.tril(m.ones(4, 4)).view(1, 4, 4))
            self.register_buffer("scale", m.ones(6), persistent=False)
            self.gain = nn.Parameter(m.ones(6))
            self.register_parameter("absent", None)
            self.embed = nn.Embedding(6, 6, padding_idx=3)
            layer = nn.TransformerEncoderLayer(6, 2, 8, 0.0, nn.functional.gelu, batch_first=True)
            self.stack = nn.TransformerEncoder(layer, num_layers=2, norm=nn.LayerNorm(6), enable_nested_tensor=False)
            self.parts = nn.ModuleDict({"mix": nn.MultiheadAttention(6, 2, batch_first=True)})
            self.parts["head"] = nn.Linear(6, 6, bias=False)
            self.parts.head.weight = self.embed.weight
            self.shifts = nn.ParameterList([nn.Parameter(m.zeros(6)), nn.Parameter(m.ones(6), requires_grad=False)])
            self.tail = nn.ModuleList([nn.LSTM(6, 2, 1, True, True)])
            self.tail.insert(0, nn.Linear(6, 6))

        def forward(self, labels: Any) -> Any:
            x, padding = (self.embed(labels) * self.gain * self.scale + sum(self.shifts))[None], labels[None] == 5
            x = self.stack(x, self.mask[0] == 0, padding)
            x, _ = self.parts["mix"](x, x, x, attn_mask=self.mask[0], key_padding_mask=padding, need_weights=False)
            return self.tail[1](self.tail[0](self.parts["head"](x)))[0]

    return Model()


def run_composite(model: Any, scope: dict[str, Any]) -> Any:
    return model(scope["labels"])


@pytest.mark.filterwarnings("ignore:Support for mismatched")
def test_a_model_as_people_write_it() -> None:
    ours, theirs = twins(composite)
    for listing in ("named_parameters", "named_buffers"):
        assert [name for name, _ in getattr(ours, listing)()] == [name for name, _ in getattr(theirs, listing)()]
    assert ours.num_parameters() == sum(each.numel() for each in theirs.parameters())
    assert_same_model(ours, theirs, run_composite)

    def prepared(model: Any, m: Any) -> Any:
        def initialise(module: Any) -> None:
            if isinstance(module, m.nn.Linear) and module.bias is not None:
                m.nn.init.constant_(module.bias, module.in_features / 10)

        original, model = model, copy.deepcopy(model).apply(initialise)
        original.embed.weight.data.zero_()
        model.zero_grad()
        model.stack.layers[0].requires_grad_(False)
        model.gain.requires_grad = False
        model.parts["head"].register_forward_hook(lambda _, inputs, result: result + inputs[0])
        model.embed.register_forward_pre_hook(lambda _, inputs: inputs[0].flip(0))
        model.embed.register_forward_hook(lambda *_: 0).remove()
        assert model.parts.head.weight is model.embed.weight
        return model

    assert_same_model(prepared(ours, nf), prepared(theirs, torch), run_composite)


def test_an_imported_model_has_its_parts_and_ties(tmp_path: Path) -> None:
    def make(m: Any) -> Any:
        body = m.nn.Sequential(m.nn.Linear(6, 6), m.nn.ReLU(), m.nn.Linear(6, 6))
        body[2].weight = body[0].weight
        return m.nn.Sequential(body, m.nn.Linear(6, 2))

    theirs = make(torch).double()
    torch.export.save(torch.export.export(theirs, (names(torch)["x"].detach(),)), tmp_path / "model.pt2")
    ours = copy.deepcopy(nf.ExportedModel(tmp_path / "model.pt2"))
    for model in (ours, theirs):
        body = model.get_submodule("0")
        body[2].bias.requires_grad = False
        assert body[2].weight is body[0].weight and not list(model.buffers())
    assert_same_model(ours, theirs, lambda model, scope: model(scope["x"]))
    with pytest.raises(IndexError, match="0, 2"):
        ours.get_submodule("0")[1]
    with pytest.raises(nf.Error, match="load it again"):
        ours.to("sim:0")
    nf.lora.attach(ours, "1")
    assert [name for name, each in ours.named_parameters() if each.requires_grad] == [
        f"1.lora_{x}.weight" for x in "AB"
    ]


def test_pytorchs_state_in_any_dtype_and_layout() -> None:
    ours, theirs = nf.nn.Linear(3, 2), torch.nn.Linear(3, 2).bfloat16()
    for state in dict(theirs.named_parameters()), {k: v.float().numpy() for k, v in theirs.state_dict().items()}:
        nf.nn.init.zeros_(ours.weight)
        ours.load_state_dict(state)
        assert ours.weight.tolist() == theirs.weight.tolist() == nf.tensor(theirs.weight.t()).t().tolist()
    assert ours.load_state_dict({"weight": torch.ones(3, 2).t(), "x": 0}, strict=False) == (["bias"], ["x"])


SCHEDULES = """
StepLR(optimizer, 2, 0.5)
MultiStepLR(optimizer, [1, 3])
ExponentialLR(optimizer, 0.8)
LinearLR(optimizer, 0.1, total_iters=3)
CosineAnnealingLR(optimizer, 5, 0.01)
LambdaLR(optimizer, lambda step: step / 4)
""".strip().splitlines()


@pytest.mark.parametrize("line", SCHEDULES)
def test_a_training_loop(line: str) -> None:
    outcomes = []
    for m, model in zip(
        (nf, torch), twins(lambda m: m.nn.Sequential(m.nn.Linear(6, 6), m.nn.Linear(2, 2))), strict=True
    ):
        scope, (weight, *rest) = names(m), model.parameters()
        optimizer = m.optim.AdamW([{"params": weight, "lr": 0.3}, {"params": rest, "weight_decay": 0.5}], lr=0.1)
        schedule, seen = eval(line, vars(m.optim.lr_scheduler) | {"optimizer": optimizer}), []
        for _ in range(5):
            optimizer.zero_grad(set_to_none=True)
            m.nn.CrossEntropyLoss()(model[0](scope["x"]), scope["labels"]).backward()
            seen.append(m.nn.utils.clip_grad_norm_(model.parameters(), 0.5))
            m.nn.utils.clip_grad_value_(model.parameters(), 0.1)
            optimizer.step()
            schedule.step()
            seen.append(m.tensor([*schedule.get_last_lr(), optimizer.param_groups[1]["lr"]]))
        optimizer.param_groups[0]["lr"] = 2
        outcomes.append((seen, optimizer.param_groups[0]["lr"], list(model.parameters())))
    assert_same(*outcomes)


@pytest.mark.parametrize(
    "line",
    [
        *("uniform_(w, -1, 3)", "normal_(w, 2, 0.5)", "trunc_normal_(w, std=2)", "ones_(w)", "eye_(w)"),
        *("xavier_uniform_(w, calculate_gain('tanh'))", "xavier_normal_(w)", "kaiming_uniform_(w, 5**0.5)"),
        *("kaiming_normal_(w, mode='fan_out', nonlinearity='relu')", "orthogonal_(w, 2)"),
    ],
)
def test_an_initialiser_draws_as_pytorchs_does(line: str) -> None:
    nf.manual_seed(0), torch.manual_seed(0)
    drawn = [eval(line, vars(m.nn.init) | {"w": m.nn.Linear(300, 100).weight}).tolist() for m in (nf, torch)]
    ours, theirs = (np.quantile(each, [0.01, 0.2, 0.5, 0.8, 0.99]) for each in drawn)
    np.testing.assert_allclose(ours, theirs, atol=0.1 * np.std(drawn[1]))


def test_modes() -> None:
    for m in (nf, torch):
        p = m.ones(2, 2, requires_grad=True)
        with m.no_grad(), m.enable_grad(), m.autocast("cpu", dtype=m.bfloat16):
            assert (p @ p).requires_grad and (p @ p).dtype == m.bfloat16
        with m.inference_mode(), m.autocast(device_type="cpu", enabled=False):
            assert not (p @ p).requires_grad and (p @ p).dtype == m.float32
        seen = [m.no_grad(m.is_grad_enabled)(), m.set_grad_enabled(False)(m.is_grad_enabled)(), m.is_grad_enabled()]
        with m.enable_grad():
            for on in (False, True, False):
                m.set_grad_enabled(on)
            with m.set_grad_enabled(True):
                seen.append(m.is_grad_enabled())
            seen.append(m.is_grad_enabled())
        assert [*seen, m.is_grad_enabled()] == [False, False, True, True, False, True]


MISTAKES = """
x.view(m.int64)
x.mul("2")
x.type()
x.narrow(1, 4, 3)
x.mm(z)
z.t()
x.flatten(1, 0)
x.repeat_interleave(labels)
x.add_(1)
(x * 1)[0].add_(v).add_(x)
(x * 1).requires_grad_(False)
[0][x[0, 0]]
m.save({"epoch": 1}, "never")
nn.Conv2d(1, 1, 2, padding="same")
nn.LayerNorm((2, 3))
nn.MaxPool2d(2, 2, 0, 1, True)
nn.MSELoss(False)
nn.Softmax()
nn.ModuleDict({"a.b": nn.ReLU()})
nn.ModuleDict({"train": nn.ReLU()})
nn.MultiheadAttention(6, 1).out_proj.register_forward_hook(print)
nn.MultiheadAttention(6, 1)(x, x, x, need_weights=True)
m.optim.SGD([{"params": [x], "momentum": 0.9}])
m.optim.SGD([x]).param_groups[0].__setitem__("weight_decay", 1)
""".strip().splitlines()


@pytest.mark.parametrize("line", MISTAKES)
def test_what_would_differ_raises(line: str) -> None:
    with pytest.raises((nf.Error, TypeError, KeyError)):
        eval(line, names(nf))
