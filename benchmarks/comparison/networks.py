"""The models of bench_models, in PyTorch."""

import torch
from torch import nn
from torch.nn import functional

HEAD_SIZE = 64


def mlp(inputs: int, width: int, layers: int, outputs: int) -> nn.Module:
    hidden = [part for i in range(layers) for part in (nn.Linear(width if i else inputs, width), nn.ReLU())]
    return nn.Sequential(*hidden, nn.Linear(width, outputs))


def lenet() -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(1, 20, 5), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(20, 50, 5), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(800, 500), nn.ReLU(), nn.Linear(500, 10)),
    )


def resnet18() -> nn.Module:
    import torchvision

    return torchvision.models.resnet18().to(memory_format=torch.channels_last)


class ByteLSTM(nn.Module):
    def __init__(self, layers: int, width: int) -> None:
        super().__init__()
        self.embed, self.head = nn.Embedding(256, width), nn.Linear(width, 256)
        self.rnn = nn.LSTM(width, width, layers, batch_first=True)

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        return self.head(self.rnn(self.embed(ids))[0])


class Block(nn.Module):
    """Has the names of the library's transformer block, so that it loads its weights."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.self_attn = nn.MultiheadAttention(width, width // HEAD_SIZE)  # only for its parameters
        self.linear1, self.linear2 = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)

    def forward(self, x: torch.Tensor, cache: torch.Tensor | None = None) -> torch.Tensor:
        """With a cache of keys and values, x is the token at its last position."""
        batch, length, width = x.shape
        packed = functional.linear(self.norm1(x), self.self_attn.in_proj_weight, self.self_attn.in_proj_bias)
        q, k, v = (part.view(batch, length, -1, HEAD_SIZE).transpose(1, 2) for part in packed.split(width, 2))
        if cache is not None:
            cache[0, :, :, -1:], cache[1, :, :, -1:] = k, v
            k, v = cache
        attended = functional.scaled_dot_product_attention(q, k, v, is_causal=cache is None)
        x = x + self.self_attn.out_proj(attended.transpose(1, 2).reshape(batch, length, width))
        return x + self.linear2(functional.gelu(self.linear1(self.norm2(x)), approximate="tanh"))


class GPT(nn.Module):
    def __init__(self, layers: int, width: int, length: int, vocabulary: int) -> None:
        super().__init__()
        self.tokens, self.positions = nn.Embedding(vocabulary, width), nn.Embedding(length, width)
        stack = nn.Sequential(*(Block(width) for _ in range(layers)))
        self.blocks = nn.ModuleDict({"layers": stack, "norm": nn.LayerNorm(width)})
        nn.init.normal_(self.tokens.weight, std=0.02)

    def logits(self, x: torch.Tensor) -> torch.Tensor:
        return functional.linear(self.blocks.norm(x), self.tokens.weight)

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        return self.logits(self.blocks.layers(self.tokens(ids) + self.positions.weight))
