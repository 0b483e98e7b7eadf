"""On a GPU.

The networks are those above, on random lengths like MOSI's. The encoders have the real ones' shapes and random weights,
and their baseline is transformers in 32 bits on the same card, in sorted batches of 128 texts or of 8 sounds.
"""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
import transformers
from measure import Cost, best, call, report
from networks import BASELINES, PADDED, compare, store_of
from tokenizers import Tokenizer, models, pre_tokenizers

from tenor.extractors.recipes import named_encoder
from tenor.extractors.sound import whisper
from tenor.extractors.text.encoder import encode_texts

CUDA = torch.device("cuda")


def timed(work: Callable[[], object]) -> Cost:
    return best(3, lambda: call(lambda: (work(), torch.cuda.synchronize())))


@torch.inference_mode()
def texts(folder: Path, lengths: np.ndarray) -> None:
    tokenizer = Tokenizer(models.WordLevel({f"w{word}": word for word in range(1000)}, "w0"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    stock = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="w1")
    model = transformers.XLMRobertaModel(transformers.XLMRobertaConfig(vocab_size=1000))
    for part in (stock, model):
        part.save_pretrained(folder)
    model, random = model.to(CUDA).eval(), np.random.default_rng(0)
    given = [" ".join(f"w{word}" for word in random.integers(2, 1000, length)) for length in lengths]

    def by_peer() -> None:
        ordered = sorted(given, key=len)
        for start in range(0, len(ordered), 128):
            inputs = stock(ordered[start : start + 128], padding=True, return_tensors="pt").to(CUDA)
            (model(**inputs).last_hidden_state * inputs.attention_mask[..., None]).sum(1).cpu()

    encoder = named_encoder(str(folder))
    ours = timed(lambda: encode_texts(given, encoder, CUDA, pooled=True, cached=False))
    report(f"encoding {len(given):,} sentences", "Python", ours, "transformers", timed(by_peer).seconds)


@torch.inference_mode()
def sounds(folder: Path) -> None:
    sizes = {"layers": 6, "attention_heads": 8, "ffn_dim": 2048}
    halves = {f"{half}_{name}": size for half in ("encoder", "decoder") for name, size in sizes.items()}
    model = transformers.WhisperModel(transformers.WhisperConfig(d_model=512, **halves))
    model.save_pretrained(folder)
    stock, mel, encoder = model.encoder.to(CUDA), transformers.WhisperFeatureExtractor(), whisper.Encoder(folder, CUDA)
    given = np.random.default_rng(0).standard_normal((10, 8, 8 * 16_000), np.float32)

    def by_peer() -> None:
        for batch in given:
            stock(mel(batch, sampling_rate=16_000, return_tensors="pt", device="cuda").input_features.to(CUDA))

    ours = timed(lambda: [encoder(samples) for batch in given for samples in batch])
    report("Whisper's encoder on 80 sounds of 8 s", "Python", ours, "transformers", timed(by_peer).seconds)


def run(_: Path, folder: Path) -> None:
    tokens = np.random.default_rng(0).lognormal(2.55, 0.6, 10_000).clip(3, 128).astype(int)
    for shape in PADDED:
        store = store_of(tokens[:1284], tokens[:1284] / 3.5, shape)
        for method in BASELINES:
            compare(method, shape, store, ["train", "adapt"] if method == "late-fusion" else ["train"], CUDA)
    texts(folder / "text", tokens)
    sounds(folder / "whisper")
