"""Sentence embeddings with sentence-transformers/all-MiniLM-L6-v2, or any BERT encoder, from its downloaded folder.

Usage: python minilm.py FOLDER SENTENCE SENTENCE...   prints their cosines, and needs the `tokenizers` package.
"""

import importlib
import json
import sys
from pathlib import Path

import neuralforge as nf
from neuralforge import functional as F


class Encoder:
    def __init__(self, folder: Path, device: str, dtype: nf.DType = nf.float32) -> None:
        self.config = json.loads((folder / "config.json").read_text())
        archive = nf.Archive(folder / "model.safetensors", device=device)
        self.weights = {name: archive[name].to(dtype) for name in archive if name.endswith((".weight", ".bias"))}

    def _pair(self, name: str) -> tuple[nf.Tensor, nf.Tensor]:
        return self.weights[name + ".weight"], self.weights[name + ".bias"]

    def _add_norm(self, name: str, x: nf.Tensor, residual: nf.Tensor) -> nf.Tensor:
        weight, bias = self._pair(name + ".LayerNorm")
        return F.add_layer_norm(x, residual, weight=weight, bias=bias, eps=self.config["layer_norm_eps"])[0]

    def _output(self, name: str, x: nf.Tensor, residual: nf.Tensor) -> nf.Tensor:
        return self._add_norm(name, F.linear(x, *self._pair(name + ".dense")), residual)

    def _block(self, name: str, x: nf.Tensor, lengths: nf.Tensor) -> nf.Tensor:
        by_head = (*x.shape[:2], self.config["num_attention_heads"], -1)
        q, k, v = (
            F.linear(x, *self._pair(f"{name}.attention.self.{part}")).reshape(by_head).transpose(1, 2)
            for part in ("query", "key", "value")
        )
        mixed = F.attention(q, k, v, kv_lengths=lengths).transpose(1, 2).reshape(x.shape)
        x = self._output(name + ".attention.output", mixed, x)
        return self._output(name + ".output", F.linear_gelu(x, *self._pair(name + ".intermediate.dense")), x)

    def __call__(self, ids: nf.Tensor, lengths: nf.Tensor) -> nf.Tensor:
        """Unit vectors for ids [batch, length], which are padded on the right. lengths is int32 [batch]."""
        words, places, kinds = (
            self.weights[f"embeddings.{each}_embeddings.weight"] for each in ("word", "position", "token_type")
        )
        x = F.embedding(ids, words)
        x = self._add_norm("embeddings", x, (places[: ids.shape[1]] + kinds[0]).expand(x.shape))
        for layer in range(self.config["num_hidden_layers"]):
            x = self._block(f"encoder.layer.{layer}", x, lengths)
        padding = nf.arange(ids.shape[1], dtype=nf.int32, device=ids.context) >= lengths[:, None]
        total = x.to(nf.float32).masked_fill(padding[..., None], 0).sum(1)
        return total / total.norm(dim=1, keepdim=True)


def main(folder: Path, sentences: list[str]) -> None:
    tokenizer = importlib.import_module("tokenizers").Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.enable_padding()
    encoded = tokenizer.encode_batch(sentences)
    ids = nf.tensor([each.ids for each in encoded], device="auto")
    lengths = nf.tensor([sum(each.attention_mask) for each in encoded], nf.int32, device="auto")
    vectors = Encoder(folder, "auto")(ids, lengths)
    print(vectors @ vectors.T)


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    main(Path(sys.argv[1]), sys.argv[2:])
