"""Usage: minilm_reference.py FOLDER. Downloads all-MiniLM-L6-v2, and writes what test_minilm.py needs: the weights in
float16, and padded batches with the embeddings that transformers computes from the original float32 weights."""

import sys
from pathlib import Path

import torch
from safetensors.torch import save_file
from transformers import AutoModel, AutoTokenizer

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
BATCHES = [
    ["A cat sleeps on the warm windowsill.", "The kitten naps in the sun.", "Bond yields rose again on Tuesday.", ""],
    [
        "Hi",
        "Der Zug nach München fällt heute aus.",
        "東京は雨です。",
        "The ferry leaves at dawn, if the fog lifts. " * 14,
    ],
]


def main(folder: Path) -> None:
    tokenizer, model = AutoTokenizer.from_pretrained(MODEL), AutoModel.from_pretrained(MODEL).eval()
    reference = {}
    for i, sentences in enumerate(BATCHES):
        batch = tokenizer(sentences, padding=True, return_tensors="pt")
        with torch.no_grad():
            total = (model(**batch).last_hidden_state * batch["attention_mask"][..., None]).sum(1)
        reference[f"{i}.ids"], reference[f"{i}.lengths"] = batch["input_ids"], batch["attention_mask"].sum(1).int()
        reference[f"{i}.embeddings"] = torch.nn.functional.normalize(total)
    model.config.save_pretrained(folder)
    weights = {name: value.half() for name, value in model.state_dict().items() if not name.startswith("pooler.")}
    save_file(weights, folder / "model.safetensors")
    save_file(reference, folder / "reference.safetensors")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
