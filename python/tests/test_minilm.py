"""Real weights on padded batches. NF_MINILM names a folder that minilm_reference.py wrote."""

import os
import runpy
from pathlib import Path

import neuralforge as nf
import pytest


@pytest.mark.skipif(not os.environ.get("NF_MINILM"), reason="NF_MINILM is not set")
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_embeddings_match_the_reference(device: str, dtype: str) -> None:
    folder = Path(os.environ["NF_MINILM"])
    example = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "minilm.py"))
    encoder = example["Encoder"](folder, device, nf.DType[dtype])
    reference = nf.Archive(folder / "reference.safetensors", device=device)
    for batch in "01":
        ids, lengths = reference[batch + ".ids"], reference[batch + ".lengths"]
        assert lengths.amin().item() < ids.shape[1] / 2
        cosines = (encoder(ids, lengths).numpy() * reference[batch + ".embeddings"].numpy()).sum(1)
        print(f"{device} {dtype} {ids.shape}: the least cosine is {cosines.min():.6f}")
        assert cosines.min() >= 0.999
