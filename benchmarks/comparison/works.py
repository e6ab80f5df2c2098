"""Work names: the lists that compare.py runs, and what a name means."""

import re
from dataclasses import dataclass

COPY = "copy 256 MiB"

GPT2 = "step gpt2-124m 16x1024 bf16"
UNPADDED = " vocab 50257"

MODEL_WORKS = [
    "step mlp 4-500x3-4 batch 64 f32",
    "step lenet batch 256 f32",
    "step resnet18 batch 256 bf16",
    "step lstm 2x512 batch 64x256 half",
    GPT2,
    GPT2 + UNPADDED,
    "decode gpt2-124m batch 1, per token",
    "lora op 4x64x4096 rank 16 adapters 64",
]

CPU_WORKS = [
    "gelu tanh 32768x4096",
    "layernorm fwd 32768x4096",
    "linear+gelu 16384x768x3072",
    "attention fwd 16x12x1024x64 causal",
]

SWEEP_WORKS = [
    "gelu tanh 1024x3072",
    "gelu none 4097x1001",
    "layernorm fwd 16384x384",
    "layernorm fwd+bwd 16384x384",
    "layernorm fwd 64x768",
    "layernorm fwd 32768x1001",
    "layernorm fwd+bwd 32768x1000",
    "layernorm fwd+bwd 8192x8192",
    "layernorm fwd 4096x16384",
    "layernorm fwd+bwd 4096x16384",
    "rmsnorm fwd+bwd 16384x4096",
    "add+layernorm fwd+bwd 65536x768",
    "add+rmsnorm fwd 16384x4096",
    "linear+gelu 16x4096x16384",
    "linear+gelu 256x768x3072",
    "linear+gelu 1000x1000x4000",
    "linear+gelu 4097x1024x4096",
    "linear+gelu 16384x384x1536",
    "linear+gelu 2048x16384x4096",
    "linear+gelu erf 1024x1024x4096",
    "linear+gelu fwd+bwd 16384x384x1536",
    "linear+gelu fwd+bwd 4097x1024x4096",
    *(
        f"attention {passes} {shape}"
        for shape in (
            "64x12x128x64 causal",
            "64x6x256x64 causal",
            "32x16x512x128",
            "8x16x1000x128 causal",
            "1x12x1024x64 causal",
            "2x16x4097x128 causal",
            "2x16x8192x64",
            "2x8x4096x256 causal",
            "1x4x32768x128 causal",
        )
        for passes in ("fwd", "fwd+bwd")
    ),
]

# Each is well beyond the L2 cache.
OPS_WORKS = [
    "pointwise add 8192x8192 ab,ab",
    "pointwise exp 8192x8192 ab f32",
    "pointwise tanh 8192x8192 ab",
    "pointwise silu 8192x8192 ab",
    "pointwise cast 8192x8192 ab",
    "pointwise gt 8192x8192 ab,ab f32",
    "pointwise where 16x2048x2048 abc,abc,bc",
    "pointwise add 8192x8192 ab,b",
    "pointwise div 8192x8192 ab,a",
    "pointwise mul 65536x1001 ab,b",
    "pointwise add 8192x8192 ab+1,ab f32",
    "pointwise sigmoid 8192x8192 ab:2",
    "pointwise copy 8192x8192 ba",
    "pointwise add 8192x8192 ab,ba f32",
    "pointwise copy 256x3136x64 acb",
    "reduce sum 8192x8192 ab->",
    "reduce sum 8192x8192 ab->a f32",
    "reduce sum 8192x8192 ab->b",
    "reduce sum 8192x8192 ba->a f32",
    "reduce mean 64x1024x1024 abc->ac",
    "reduce mean 256x64x3136 abc->b f32",
    "reduce max 1048576x64 ab->a",
    "reduce max 8192x8192 ab->b f32",
    "reduce var 8192x8192 ab->",
    "reduce var 65536x1024 ab->a",
    "reduce var 64x1024x1024 abc->ac f32",
    "reduce argmax 2048x50257 ab->a",
    "reduce argmax 8192x8192 ab->b",
]


@dataclass(frozen=True)
class Work:
    """A name that bench_kernels or bench_models accepts, taken apart."""

    name: str

    @property
    def kind(self) -> str:
        return self.name.split()[0].removeprefix("add+")

    @property
    def generic(self) -> bool:
        return self.kind in ("pointwise", "reduce")

    @property
    def sizes(self) -> list[int]:
        shape = next(word for word in self.name.split() if word[0].isdigit())
        return [int(size) for size in re.findall(r"\d+", shape.removesuffix("^3"))]

    @property
    def is_model(self) -> bool:
        return self.kind in ("step", "decode", "lora")

    @property
    def model(self) -> str:
        return self.name.split()[1]

    @property
    def model_sizes(self) -> list[int]:
        words = [word for word in self.name.split() if word[0].isdigit()]
        return [int(size) for size in re.findall(r"\d+", " ".join(words))]

    @property
    def unpadded(self) -> bool:
        return self.model == "gpt2-124m" and self.name.endswith(UNPADDED)

    @property
    def backward(self) -> bool:
        return "fwd+bwd" in self.name

    @property
    def causal(self) -> bool:
        return self.name.endswith(" causal")

    @property
    def residual(self) -> bool:
        return self.name.startswith("add+")

    @property
    def gelu_form(self) -> str:
        """As PyTorch spells it."""
        return "none" if self.name.split()[1] in ("none", "erf") else "tanh"
