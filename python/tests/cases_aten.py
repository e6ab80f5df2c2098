"""Calls that reach the rows of src/import/aten/ops.def. The names of a function's parameters choose its inputs."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F

aten = torch.ops.aten
Case = Callable[..., Any]
INF = float("inf")


def since_2_13(*cases: Case) -> list[Case]:
    """Calls that PyTorch 2.11 cannot export, or exports with a wrong dtype or shape."""
    return list(cases) if torch.__version__ >= "2.13" else []


def make_inputs() -> dict[str, Any]:
    torch.manual_seed(0)
    randn = torch.randn
    return {
        "a": randn(3, 4),
        "b": randn(3, 4),
        "v": randn(4),
        "u": randn(4),
        "s": randn(()),
        "p": torch.rand(3, 4) * 0.8 + 0.1,
        "d": randn(4, dtype=torch.float64),
        "d0": randn((), dtype=torch.float64),
        "h": randn(3, 4).half(),
        "bf": randn(3, 4).bfloat16(),
        "odd": torch.tensor([INF, -INF, float("nan"), 1.5]),
        "i": torch.randint(-9, 9, (3, 4)),
        "j": torch.randint(1, 4, (3, 4)),
        "i32": torch.randint(-9, 9, (3, 4), dtype=torch.int32),
        "u8": torch.randint(0, 255, (3, 4), dtype=torch.uint8),
        "m": torch.rand(3, 4) < 0.5,
        "n": torch.tensor([True, False, True, False]),
        "rows": torch.tensor([2, 0]),
        "labels": torch.tensor([1, 3, 0]),
        "order": torch.rand(3, 4).argsort(),
        "seq": randn(2, 4, 7),
        "img": randn(2, 4, 6, 7),
        "vol": randn(2, 4, 5, 6, 4),
        "w1": randn(4, 2, 3),
        "w2": randn(4, 2, 3, 2),
        "w3": randn(4, 2, 2, 3, 2),
        "grid": randn(2, 3, 3, 2),
        "q": randn(2, 4, 3, 8),
        "k": randn(2, 4, 4, 8),
        "val": randn(2, 4, 4, 8),
        "wide": randn(1, 2, 3, 260) * 0.3,
    }


def each(names: str, call: Callable[[Any], Case]) -> list[Case]:
    """One case for each op of ATen that is named."""
    cases = [call(getattr(aten, name)) for name in names.split()]
    for case, name in zip(cases, names.split(), strict=True):
        case.__doc__ = name
    return cases


def written(x: Any, write: Callable[[Any], Any]) -> Any:
    y = x.clone()
    write(y)
    return y


def recurrent(op: Any, gates: int, seq: Any, img: Any, biased: bool, layers: int, ways: int) -> Any:
    """Weights are cut from img, for a state of 2 features."""
    pool, params = img.flatten() * 0.5, []
    for run in range(layers * ways):
        shapes = [(2 * gates, 7 if run < ways else 2 * ways), (2 * gates, 2)] + [(2 * gates,)] * (2 * biased)
        params += [pool[7 * run + i :][: torch.Size(shape).numel()].view(shape) for i, shape in enumerate(shapes)]
    h = pool[-4 * layers * ways :].view(layers * ways, 2, 2)
    return op(seq, [h, h * 2] if gates == 4 else h, params, biased, layers, 0.0, False, ways == 2, True)


def cell(op: Any, gates: int, a: Any, img: Any) -> Any:
    w, h = img.flatten(), a[:, :2]
    weights = w[: 8 * gates].view(-1, 4), w[-4 * gates :].view(-1, 2), w[50:][: 2 * gates], w[70:][: 2 * gates]
    return op(a, [h, h * 2] if gates == 4 else h, *weights)


def grouped(wide: Any, ends: list[int], transposed: bool) -> Any:
    """PyTorch leaves the rows after the last group unset, and exports only bf16."""
    pool = wide.flatten().bfloat16()
    x, matrices = pool[:88].view(11, 8), pool[-64 * len(ends) :].view(-1, 8, 8)
    matrices = matrices.mT if transposed else matrices
    if torch.compiler.is_exporting():
        return aten._grouped_mm(x, matrices, torch.tensor(ends, dtype=torch.int32))[: ends[-1]]
    return torch.cat([x[start:end] @ matrix for start, end, matrix in zip([0, *ends], ends, matrices, strict=False)])


def gpu_attention(kernel: str, q: Any, k: Any, v: Any, bias: Any, causal: bool) -> Any:
    """A CPU can export these kernels, but not run them."""
    if not torch.compiler.is_exporting():
        return F.scaled_dot_product_attention(q, k, v, bias, is_causal=causal, scale=0.3)
    further = [] if kernel == "flash" else [None if bias is None else bias.expand(*q.shape[:3], -1), False]
    return getattr(aten, f"_scaled_dot_product_{kernel}_attention")(q, k, v, *further, 0.0, causal, scale=0.3)[0]


def with_statistics(norm: Callable[[Any, Any], Any], j: Any) -> Any:
    mean, var = j[0] / 4, j[1] / 2
    return norm(mean, var), mean, var


POINTWISE: list[Case] = [
    *each(
        "exp exp2 expm1 log log2 log10 log1p sqrt rsqrt sin cos tan asin acos atan sinh cosh tanh asinh atanh erf erfc"
        " sigmoid special_expit special_erf arcsin arccos arctan reciprocal logit arcsinh arctanh special_erfc"
        " special_exp2 special_expm1 special_log1p special_logit sinc deg2rad rad2deg",
        lambda op: lambda p: op(p),
    ),
    *each(
        "neg negative abs absolute floor ceil trunc fix round frac sign sgn square relu relu6 silu mish selu elu celu"
        " gelu glu hardsigmoid hardswish hardtanh hardshrink softshrink log_sigmoid leaky_relu softplus positive",
        lambda op: lambda a: op(a * 3),
    ),
    *each("isnan isinf isfinite isposinf isneginf nan_to_num logical_not", lambda op: lambda odd: op(odd.detach())),
    *each(
        "add sub subtract rsub mul multiply div divide true_divide remainder fmod atan2 arctan2 logaddexp maximum"
        " minimum max min eq ne not_equal lt less le less_equal gt greater ge greater_equal logical_and logical_or"
        " logical_xor",
        lambda op: lambda a, v: op(a, v),
    ),
    *each(
        "bitwise_and bitwise_or bitwise_xor __and__ __or__ __xor__ bitwise_left_shift bitwise_right_shift __lshift__"
        " __rshift__ floor_divide remainder fmod pow",
        lambda op: lambda i, j: (op(i, j), op(i, 3)),
    ),
    lambda p, v: (torch.acosh(p + 1), p**v, p**2, p**-0.5, 2**v, 1 - p, 2 / p),
    lambda a, v: (torch.add(a, v, alpha=2), torch.sub(a, 2, alpha=3), torch.rsub(a, v, alpha=0.5)),
    lambda a, i, j: (a.div(0.3, rounding_mode="floor"), i.div(j, rounding_mode="trunc"), i // -2, i % -3, 7 % j),
    lambda a, b, p: (a.addcmul(b, p, value=2), a.addcdiv(b, p), a.lerp(b, 0.3), a.lerp(b, p)),
    lambda a, v, i: (a.clamp(-0.5, 0.5), a.clip(max=v), a.clamp_min(0.1), a.clamp_max(v), i.clamp(min=0.5)),
    lambda a, m, s: (a.where(m, s), torch.where(m, 1, a), torch.where(m, 1, 2.5), torch.where(m, a, -INF)),
    lambda a, m, s, i: (a.masked_fill(m, -INF), a.masked_fill(m, s), i.masked_fill(m, 2**63 - 1), m.masked_fill(m, 0)),
    lambda a: (F.gelu(a, approximate="tanh"), F.elu(a, 0.3), F.celu(a, 2), F.softplus(a, 2, 1), F.threshold(a, 0, 2)),
    lambda a, v, odd: (F.prelu(a, v), F.glu(a.T, 0), a.round(decimals=1), odd.detach().nan_to_num(1, 2, 3)),
    lambda i, u8, odd, img: (torch.isin(u8, u8[1:].repeat(3, 1)), torch.isin(img, torch.cat([odd, img[0].flatten()]))),
    lambda a, v, h, s: (a.hypot(v), a.real, h * 1e-3 * (s * 0 + 1e5), h * 100 / (s * 0 + 1e5)),
    lambda i, j: (torch.isin(i, j), torch.isin(i, 3, invert=True), ~i),
    lambda a, p, m: (torch.xlogy(a * m, p), torch.xlogy(2, p), torch.special.xlogy(m / 2, m / 3)),
    lambda a, v, odd: (a.copysign(v), a.copysign(-0.0), a.fmax(odd), odd.fmin(a)),
    lambda a: (
        aten.log_sigmoid_forward(a)[0],
        torch.arccosh(a * a + 2),
        F.alpha_dropout(a),
        F.feature_alpha_dropout(a),
    ),
]

PROMOTION: list[Case] = [
    lambda i, j: (i / j, i / 2, i * 0.5, i + True, i > 0.5, i == 2.5, j.sqrt(), j**0.5, 2**j, 0.5**j, i.square()),
    lambda i32, i, j: (i32 + i, i32 * j[0, 0], i32 + 2, i32.sum(), i32.cumsum(0), i32.cumsum(0, dtype=torch.int32)),
    lambda u8, i32: (u8 + 200, u8 - 3, u8 * 1.5, u8 + i32, u8.any(), u8 / 255, u8 + -3, u8.sum(0)),
    lambda m, n: (m + n, m * n, m + 1, m * 2.0, m & n, m | True, m ^ n, ~m, m / 2, m.sum(), m.sign(), m == 1, m > n),
    lambda a, d, d0, i: (a + d, a + d0, i + d0, a * i, d0 * 2, d0 + a[0, 0], torch.cat([a, i]), torch.stack([d, a[0]])),
    lambda h, a, s, bf, i: (h + a, h * s, h * 0.1, h + bf, h * i, bf / 3, h.float(), a.type_as(bf), h.softmax(1)),
    lambda i: (i + (2**60 + 1), i.clamp(max=2**63 - 1), i.new_full((2,), -(2**63)), i < 2**62),
    lambda a, i: (a.long(), a.bool(), i.to(a), a.to("cpu", torch.float64), i.to(torch.uint8), a.to(device="cpu")),
]

VIEWS: list[Case] = [
    *each(
        "alias alias_copy contiguous clone detach t numpy_T mT mH adjoint matrix_H conj ravel",
        lambda op: lambda a: op(a) * 2,
    ),
    *each("resolve_conj resolve_neg _to_copy squeeze", lambda op: lambda a: op(a[None]) * 2),
    *each("view reshape _unsafe_view view_copy", lambda op: lambda a: op(a, [2, -1, 3])),
    *each("transpose swapaxes swapdims movedim moveaxis", lambda op: lambda img: op(img, -1, 1)),
    *each("split chunk unsafe_split unsafe_chunk tensor_split", lambda op: lambda seq: op(seq, 3, -1)),
    lambda a, b, v: (a.view_as(b.T), a.T.reshape_as(b), v.expand_as(a), v.expand(2, -1), v.broadcast_to(3, 4)),
    lambda img, s: (img.flatten(1, 2), s.flatten(), img.unflatten(2, (2, -1)), img.permute(0, -1, 1, 2), s.t()),
    lambda img: (img[:1, :1].squeeze((0, 2)), img.squeeze(1), img.unsqueeze(-1), img.movedim((0, 1), (2, 0))),
    lambda img: (img[:, -1], img[..., 1:-1:2], img[:, 9:], img.narrow(2, -3, 2), img.unfold(2, 3, 2)),
    lambda img, a: (img.diagonal(1, 3, 1), a.diagonal(-1), a.diagonal(7), *a.unbind(1)),
    lambda seq: (*seq.split([2, 0, 5], 2), *seq.tensor_split([1, 5], 2)),
    lambda a, v, s: (*torch.broadcast_tensors(a, v, s), *torch.meshgrid(v, a[:, 0], indexing="xy")),
    lambda a: a + torch.tensor([1.0, 2, 3, 4]),
    *each("atleast_1d atleast_2d atleast_3d", lambda op: lambda s, v, a: (op(s), op(v), op(a))),
    lambda a, img: (a.as_strided((2, 3), (1, 2), 3), img[1].permute(2, 0, 1).as_strided((3, 2), (5, 1))),
    lambda img, v, a: (img[0].diag_embed(1, 3, 0), a.diag_embed(-2, 0, 2), v.diag(1), a.diag(-1), a.trace()),
]

IN_PLACE: list[Case] = [
    lambda a, v: written(a, lambda y: y[1].add_(v).relu_()),
    lambda a, v: written(a, lambda y: y.T[1:3].mul_(2).clamp_(min=-1)),
    lambda a, v: written(a, lambda y: y.view(-1)[::3].copy_(v)),
    lambda a, s: written(a, lambda y: (y[0].fill_(s), y[:, 1].zero_(), y[2, 2:].fill_(3))),
    lambda a, m: written(a, lambda y: (y.__setitem__(m, 0.5), y[1:].masked_fill_(m[:2], -1))),
    lambda a, rows, v: written(a, lambda y: y.__setitem__(rows, v)),
    lambda a, d: written(a, lambda y: y.add_(d).pow_(2).div_(3)),
    lambda m, n: written(m, lambda y: y.__iand__(n).__ior__(~n)),
    lambda a: written(a, lambda y: y.diagonal().sub_(1)),
    lambda a, i: (written(a, lambda y: y.fill_diagonal_(-2.5)), written(i.T, lambda y: y.fill_diagonal_(7))),
    lambda a: written(a, lambda y: y.as_strided((2, 2), (5, 2), 1).mul_(3)),
    lambda i: written(i, lambda y: y.unfold(1, 2, 2).add_(1)),
    lambda a: written(a, lambda y: y.unsqueeze_(0).transpose_(1, 2)),
    lambda a, v: written(torch.zeros(3, 4), lambda y: y[:2].__iadd__(a[1:])),
]

ASSEMBLY: list[Case] = [
    lambda seq: (seq.fliplr(), seq.flipud()),
    *each("cat concat concatenate stack hstack vstack", lambda op: lambda a, b: op([a, b])),
    lambda a, v: (torch.cat([a.new_zeros(0), a, a], -1), torch.hstack([v, v]), torch.vstack([v, a])),
    lambda a, m: (a.flip(0, 1), a.tril(), a.triu(1), m.triu(-1), a.roll(1), a.roll((1, -5), (0, 1))),
    lambda img: [F.pad(img, (1, 2, 2, 0), mode) for mode in ("constant", "reflect", "replicate", "circular")],
    lambda img, m: (F.pad(img, (-1, 2), value=3), F.pad(m, (1, 0), value=True), aten.constant_pad_nd(img, [1, 1], 2)),
    *each("reflection_pad1d replication_pad1d", lambda op: lambda seq: op(seq, [1, 2])),
    *each("reflection_pad2d replication_pad2d", lambda op: lambda img: op(img, [1, 2, 0, 1])),
    *each("reflection_pad3d replication_pad3d", lambda op: lambda vol: op(vol, [1, 2, 0, 1, 1, 1])),
    lambda a: (a.repeat(2, 1, 2), a.tile(2), a.repeat_interleave(2), a.repeat_interleave(3, 0)),
    lambda a, labels: a.repeat_interleave(labels, 0, output_size=4),
    lambda a, b, m, img: (a.diff(), a.diff(2, 0, b, b), m.diff(), F.channel_shuffle(img, 2)),
    lambda a, b, v: (a.slice_scatter(b[:, :2], 1, 1, 3), a.slice_scatter(b[:2], 0, step=2), a.select_scatter(v, 0, -1)),
    lambda a, v, i, j: (aten.copy(i, j[0]), aten.fill(a, 2), a.diagonal_scatter(v[:2], -1)),
    lambda seq: (seq.rot90(), seq.rot90(2, (2, 0)), seq.rot90(-1, (-1, 1)), seq.rot90(4)),
    lambda a, b: aten.pad_sequence([a, b[:1]]),
    *since_2_13(lambda a, b: aten.pad_sequence([a[:2], b], True, 3, "left")),
]

FACTORIES: list[Case] = [
    lambda a: (torch.zeros(2), torch.ones(2, dtype=torch.bool), torch.full((2,), 3), torch.scalar_tensor(2)),
    lambda i: (torch.zeros_like(i), torch.ones_like(i, dtype=torch.float32), torch.full_like(i, 2.5), i.new_ones(())),
    lambda a: (torch.empty(2).fill_(1), torch.empty_like(a).zero_(), a.new_empty(3).fill_(2), a.new_zeros(1, 2)),
    lambda a: (torch.empty_strided((2,), (1,)).zero_(), torch.empty_permuted((2, 3), (1, 0)).zero_()),
    lambda a: (torch.arange(3), torch.arange(1.0, 4), torch.arange(9, 0, -2), torch.arange(0, 1, 0.1)),
    lambda a: (torch.linspace(-1, 2, 5), torch.eye(3), torch.eye(2, 3, dtype=torch.int64)),
    lambda a: (F.dropout(a, 0.5, False), F.dropout(a, 0.0), F.dropout(a, 1.0), *aten.native_dropout(a, 0.5, False)),
    lambda img: (F.dropout2d(img + 9, 0.5) != 0).flatten(2).float().std(2).sum(),
    lambda a: (torch.rand(9).floor(), torch.rand_like(a).floor(), a.detach().clone().uniform_(2, 3).floor()),
    lambda a: (torch.randn(9) < 9, torch.randn_like(a) < 9, a.detach().clone().normal_(20, 1) > 9),
    lambda i: (torch.randint(4, 5, (3,)), torch.randint_like(i, 1), torch.randperm(5).sort()[0]),
    lambda n: (n.float().bernoulli(), n.float().bernoulli_(1.0), n.float().multinomial(2).sort()[0]),
    lambda a: (torch.hann_window(5), torch.hann_window(1), torch.hamming_window(4, False)),
    lambda a: (torch.empty(4000).exponential_(0.25).mean() - 4).abs() < 0.5,
]

REDUCTIONS: list[Case] = [
    *each("sum mean prod amax amin max min argmax argmin var std var_mean std_mean", lambda op: lambda a: op(a)),
    *each(
        "sum mean amax amin logsumexp var std var_mean std_mean",
        lambda op: lambda img: op(img, dim=[1, -1], keepdim=True),
    ),
    *each(
        "prod max min argmax argmin cumsum cumprod softmax log_softmax _safe_softmax sort argsort count_nonzero",
        lambda op: lambda seq: op(seq, 1),
    ),
    *each("any all", lambda op: lambda m: (op(m), op(m, 1), op(m, [0, 1], True), op(m, []))),
    *each("_softmax _log_softmax", lambda op: lambda a: op(a, 0, False)),
    lambda a, i: (a.var(1, unbiased=False), a.std(correction=2), i.mean(dtype=torch.float32), a.argmax(keepdim=True)),
    lambda a, s: (*a.round().max(1, True), *s.max(0), s.sum(0), a.softmax(0, dtype=torch.float64)),
    lambda a, v: (a.norm(), a.norm(1, 0), torch.linalg.norm(a), torch.linalg.norm(v, INF), aten.norm(a, 3, [1])),
    lambda a, v: (F.normalize(a), F.cosine_similarity(a, v[None]), torch.linalg.norm(a, "fro")),
    lambda a: (*a.topk(2), *a.topk(1, 0, False), *a.sort(descending=True, stable=True)),
    lambda a, v, j: (torch.bucketize(a, v.sort()[0]), torch.searchsorted(j.sort()[0], j, right=True)),
    lambda a: a.detach().histc(5, -1, 1),
    lambda seq, odd, j: (*seq.cummax(2), *seq.cummin(1), *odd.cummax(0), *j.cummin(1), *j.aminmax(dim=1), *j.aminmax()),
    lambda seq, odd: (*seq.median(1), seq.median(), *odd.median(0, True), *seq.kthvalue(3)),
    lambda odd, seq, img: (
        torch.bucketize(odd, seq.flatten().sort()[0]),
        torch.searchsorted(img.sort()[0], img[..., :3]),
    ),
    lambda a, b, v: (a.dist(v), a.dist(b, 1), torch.bucketize(a, v[:0])),
    lambda a: (
        torch.tril_indices(3, 4),
        torch.triu_indices(4, 3, 1),
        torch.tril_indices(3, 3, -5),
        torch.triu_indices(3, 2, -1),
    ),
    lambda a, b, v: (F.pairwise_distance(a, b), torch.searchsorted(v, a, sorter=v.argsort())),
]

INDEXING: list[Case] = [
    lambda a, order, i: (F.embedding(order, a.T), F.embedding(order, a.T, padding_idx=1), F.embedding(order, i.T)),
    lambda img, rows: (img[:, rows], img[:, rows, :, -rows], img[:, :, rows[:, None], rows]),
    lambda a, rows, order: (a.index_select(0, rows), a.gather(1, order), a.take(order), a.take_along_dim(order[:1], 1)),
    lambda a, b, rows: (a.index_add(0, rows, b[:2], alpha=2), a.index_copy(0, rows, b[:2]), a.index_fill(1, rows, 2)),
    lambda a, v, j: (a.index_put((j[0] - 1,), v, accumulate=True), aten._unsafe_index(a, [j[0] - 1])),
    lambda a, b, order, j: (a.scatter(1, order, b), a.scatter(1, j, 2), a.scatter_add(1, j, b)),
    lambda a, b, j: [a.scatter_reduce(1, j, b, op, include_self=op < "n") for op in ("sum", "prod", "mean", "amax")],
    lambda a, b, n, order: (a.masked_scatter(n, b), F.one_hot(order, 5), a.diag_embed()),
    lambda a, order, rows: [
        F.embedding_bag(order.flatten()[:5], a.T, torch.cat([rows[1:], rows[:1], rows[:1]]), mode=mode, padding_idx=1)
        for mode in ("sum", "mean", "max")
    ],
    lambda a, b, order: F.embedding_bag(order, a.T, mode="sum", per_sample_weights=b),
]

# The sizes of these results depend on the data.
DATA_DEPENDENT: list[Case] = [
    lambda a, m, n: (m.nonzero(), m.argwhere(), *torch.where(m), *m.nonzero(as_tuple=True), a[m], a.masked_select(n)),
    lambda a, j, s: (a * j[0, 0].item(), a + s.detach().item()),
    lambda a: (torch._assert_async(a.isfinite().all()), a * 2)[1],
    lambda j: (*j.unique(return_inverse=True, return_counts=True), j[0].bincount()),
    *since_2_13(lambda j, v: j[0].bincount(v.detach(), 9)),
]

sdpa, solve = F.scaled_dot_product_attention, torch.linalg.solve_triangular
PRODUCTS: list[Case] = [
    lambda a, b, v, u, seq: (a @ seq, a.mm(b.T), seq.mT.bmm(seq), a.mv(v), v.dot(u), v.vdot(u), v.outer(u)),
    lambda i, j: (i @ j.T, torch.einsum("ij,kj", i, j)),
    lambda wide: torch.cdist(wide.view(-1, 4).repeat(2, 1), wide.view(-1, 4) + 3).mean(0),
    lambda a, b, v: (F.linear(a, b, v[:3]), F.linear(a, v), F.linear(a, b, v[:1]), torch.einsum("ij,j->i", a, v)),
    lambda a, b, v: (v.addmm(a.T, b), v.addmm(a.T, b, beta=0, alpha=2), v[:3].addmv(a, v, beta=2)),
    lambda seq, v, a, b: (v.baddbmm(seq, seq.mT, beta=0.5), torch.cdist(a, b), torch.cdist(a, b, 1)),
    lambda q, k, val: (sdpa(q, k, val), sdpa(q, k, val, is_causal=True), sdpa(k, k, val, is_causal=True, scale=0.7)),
    lambda q, k, val: (sdpa(k, q, q, is_causal=True), sdpa(q, k, val[..., :5]), sdpa(q, k, val, scale=0.0)),
    lambda q, k, val, m, a: (sdpa(q, k, val, m | (torch.arange(4) == 0)), sdpa(q, k, val, a)),
    lambda q, k, val: (sdpa(q, k[:, :2], val[:, :2], enable_gqa=True), sdpa(q, k[:1, :1], val[:1, :1])),
    lambda q, k, val, a: (sdpa(q[0], k[0], val[0], a), sdpa(q[0, 0], k[0, 0], val[0, 0])),
    lambda q, k, val, a: sdpa(*(x.unflatten(1, (2, 2)) for x in (q, k, val)), a),
    lambda k, val: [gpu_attention(kernel, k, k, val, None, True) for kernel in ("efficient", "cudnn")],
    *since_2_13(lambda k, val: gpu_attention("flash", k, k, val, None, True)),
    lambda q, k, val, i: [gpu_attention(kernel, q, k, val, i / 4, False) for kernel in ("efficient", "cudnn")],
    lambda wide: [grouped(wide, ends, len(ends) == 4) for ends in ([0, 1, 1, 11], [4, 5, 9], [11], [*range(12), 11])],
    lambda wide: sdpa(wide, wide * 2, wide, is_causal=True),
    lambda seq, img: recurrent(aten.lstm, 4, seq, img, True, 2, 2)[0],
    lambda seq, img: recurrent(aten.lstm, 4, seq, img, True, 2, 2)[1:],
    lambda seq, img: recurrent(aten.gru, 3, seq, img, True, 2, 1),
    lambda seq, img: recurrent(aten.rnn_tanh, 1, seq, img, False, 1, 2),
    lambda seq, img: recurrent(aten.rnn_relu, 1, seq, img, True, 1, 1),
    lambda a, img: (*cell(aten.lstm_cell, 4, a, img), cell(aten.gru_cell, 3, a, img)),
    lambda a, img: (cell(aten.rnn_tanh_cell, 1, a, img), cell(aten.rnn_relu_cell, 1, a, img)),
    lambda img, seq: torch.tensordot(img, seq, ([3, 1], [2, 1])),
    lambda a, b: (a.cross(b, 0), torch.linalg.cross(a.T, b.T[:1]), torch.linalg.matmul(a, b.T)),
    lambda img, seq: [
        solve(img[..., :5, :5] * 0.3 + 2 * torch.eye(5), right, upper=upper, left=upper == unit, unitriangular=unit)
        for upper in (False, True)
        for unit in (False, True)
        for right in [seq[0, :, :5].mT if upper == unit else seq[0, :, :5]]
    ],
]

IMAGES: list[Case] = [
    lambda seq, w1, v: (F.conv1d(seq, w1, v, 2, 1, 2, 2), F.conv1d(seq[0], w1, padding="same", groups=2)),
    lambda img, w2, v: (F.conv2d(img, w2, v, (2, 1), (1, 0), 1, 2), F.conv2d(img, w2, padding="same", groups=2)),
    lambda vol, w3, v: (F.conv3d(vol, w3, v, (2, 1, 2), 1, (2, 1, 1), 2), F.conv3d(vol, w3, padding="same", groups=2)),
    lambda seq, w1, img, w2: (
        F.conv_transpose1d(seq, w1, None, 2, 1, 1),
        F.conv_transpose2d(img, w2, None, 2, 1, 1, 2),
    ),
    lambda seq: (F.max_pool1d(seq, 2), *F.max_pool1d(seq, 3, 2, 1, return_indices=True), F.avg_pool1d(seq, 3, 2, 1)),
    lambda img: (F.max_pool2d(img[0], 3, 2, ceil_mode=True), *F.max_pool2d(img, 2, dilation=2, return_indices=True)),
    lambda img: (F.avg_pool2d(img, 3, 2, 1, True, False), F.avg_pool2d(img, (2, 3), divisor_override=5)),
    lambda vol: (F.max_pool3d(vol, 2), *F.max_pool3d(vol, 3, 2, 1, return_indices=True)),
    lambda vol: (F.avg_pool3d(vol, 3, 2, 1, True), F.avg_pool3d(vol, 2, divisor_override=3)),
    *each("adaptive_avg_pool1d adaptive_max_pool1d", lambda op: lambda seq: op(seq, [3])),
    *each("adaptive_avg_pool2d _adaptive_avg_pool2d adaptive_max_pool2d", lambda op: lambda img: op(img, [4, 3])),
    *each("adaptive_avg_pool3d _adaptive_avg_pool3d adaptive_max_pool3d", lambda op: lambda vol: op(vol, [2, 4, 3])),
    lambda seq: [F.interpolate(seq, 10, mode=mode) for mode in ("nearest", "nearest-exact", "linear", "area")],
    lambda img: [F.interpolate(img, None, 1.7, mode) for mode in ("nearest", "nearest-exact", "bilinear", "bicubic")],
    # This scale keeps the lengths. PyTorch's backward pass then ignores it in the mode "nearest", unlike its forward.
    lambda seq, vol: [F.interpolate(x.detach(), None, 1.125, "nearest") for x in (seq, vol)],
    lambda img: F.interpolate(img, None, 1.125, "nearest-exact"),
    lambda img: [F.interpolate(img, (3, 4), mode=mode, antialias=True) for mode in ("bilinear", "bicubic")],
    lambda vol: [F.interpolate(vol, (3, 7, 5), mode=mode) for mode in ("nearest", "nearest-exact", "trilinear")],
    lambda img: (aten.upsample_bilinear2d(img, [9, 8], True), aten.upsample_bilinear2d(img, [10, 8], False, 1.7, 1.2)),
    lambda img, grid: (F.grid_sample(img, grid, align_corners=False), aten.grid_sampler_2d(img, grid, 2, 1, True)),
    lambda img: (F.pixel_shuffle(img, 2), F.pixel_unshuffle(img[..., 1:], 3)),
    lambda img, seq: (F.unfold(img, (2, 3), 1, 1, 2), F.fold(seq[0], (2, 8), 2)),
    lambda vol, w3, v: (F.conv_transpose3d(vol, w3, v, 2, 1, 1, 2), F.conv_transpose3d(vol, w3, dilation=(2, 1, 1))),
    lambda img: F.max_unpool2d(*F.max_pool2d(img, 2, return_indices=True), 2, output_size=(6, 7)),
    lambda seq, a: (F.affine_grid(seq[:, :2, :3], [2, 1, 3, 4], False), F.affine_grid(a[None], [1, 1, 2, 3, 4], True)),
]

NORMS: list[Case] = [
    lambda a, v, u, b: (F.layer_norm(a, (4,), v, u), F.layer_norm(a, (3, 4), b, eps=0.1), F.rms_norm(a, (4,), v)),
    lambda img, v, u: (
        F.group_norm(img, 2, v, u),
        F.instance_norm(img, weight=v),
        F.batch_norm(img, None, None, v, u, True),
    ),
    lambda img, v, j: with_statistics(lambda mean, var: F.batch_norm(img, mean, var, v, v), j),
    lambda img, v, j: with_statistics(lambda mean, var: F.instance_norm(img, mean, var, use_input_stats=False), j),
    lambda w1, v, s: (torch._weight_norm(w1, v[:, None, None]), torch._weight_norm(w1, v[None, None, :3], 2)),
]

LOSSES: list[Case] = [
    lambda a, labels, j: (F.cross_entropy(a, labels), F.cross_entropy(a, labels, j[0] / 2, ignore_index=3)),
    lambda seq, j: F.cross_entropy(seq[..., :4], j[:2], reduction="none", label_smoothing=0.1),
    lambda a, p, j: F.cross_entropy(a, p, j[0] / 2, label_smoothing=0.2),
    lambda a, labels, j: (F.nll_loss(a, labels, j[0] / 2, ignore_index=3), aten.nll_loss(a, labels, None, 0)),
    *each("mse_loss l1_loss huber_loss smooth_l1_loss kl_div", lambda op: lambda a, p: (op(a, p), op(a, p, 0))),
    lambda a, p, j: F.binary_cross_entropy_with_logits(a, p, j[1] / 3, pos_weight=j[0] / 2, reduction="sum"),
    lambda a, p: (F.binary_cross_entropy(a.sigmoid(), p), F.smooth_l1_loss(a, p, beta=0.4)),
    lambda img: F.nll_loss(img, torch.arange(84).view(2, 6, 7) % 4, ignore_index=1),
]

# Decomposed, these have a gradient of NaN in PyTorch too, or an op that the table lacks.
WHOLE_ONLY: list[Case] = [
    lambda a, b, w1: ((a * 0).std(), (a * 0).sinc(), F.rrelu(a, 0.1, 0.2), F.bilinear(a[:, :2], b[:, :3], w1, b[0])),
    lambda q, k, val, m: sdpa(q, k, val, m & (torch.arange(3) > 0)[:, None]),
]

FAMILIES = {
    "pointwise": POINTWISE,
    "promotion": PROMOTION,
    "views": VIEWS,
    "in_place": IN_PLACE,
    "assembly": ASSEMBLY,
    "factories": FACTORIES,
    "reductions": REDUCTIONS,
    "indexing": INDEXING,
    "data_dependent": DATA_DEPENDENT,
    "products": PRODUCTS,
    "images": IMAGES,
    "norms": NORMS,
    "losses": LOSSES,
    "whole_only": WHOLE_ONLY,
}
