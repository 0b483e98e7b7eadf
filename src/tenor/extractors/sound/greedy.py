"""Whisper's decoder: the likeliest token at each step, and the moment in the sound at which each was heard."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from tenor.extractors.decoding import SAMPLE_RATE
from tenor.extractors.sound import whisper
from tenor.extractors.sound.whisper import STATES_PER_SECOND, Whisper

# A script that Whisper spells in bytes takes up to 40 tokens a second, and the decoder has 448 positions.
_TOKENS_PER_SECOND, _MOST_TOKENS = 50, 440
_LOOP_REPEATS, _SHORTEST_LOOP = 3, 16


@dataclass(frozen=True)
class Decoded:
    tokens: list[int]
    moments: np.ndarray  # seconds into the sound, for each token
    ended: bool  # rather than being stopped in a loop, or for want of room
    confidence: float  # mean log-probability of the tokens
    language: str
    language_chance: float


def ends_in_a_loop(tokens: list[int]) -> bool:
    for period in range(1, len(tokens) // _LOOP_REPEATS + 1):
        length = max(_LOOP_REPEATS * period, _SHORTEST_LOOP)
        if len(tokens) >= length and tokens[-length:-period] == tokens[period - length :]:
            return True
    return False


def moments_in_order(attention: np.ndarray) -> np.ndarray:
    """A column for each row of (tokens, states), never going back, with the most attention in all."""
    totals = attention.copy()
    for row in range(1, len(totals)):
        totals[row] += np.maximum.accumulate(totals[row - 1])
    columns, latest = np.zeros(len(totals), int), attention.shape[1]
    for row in reversed(range(len(totals))):
        columns[row] = latest = totals[row, : latest + 1].argmax()
    return columns


class _Decoder:
    """Takes a token per sound at each step, and remembers the earlier ones."""

    def __init__(self, model: Whisper, heard: Tensor) -> None:
        self._network, self._output = model.model.model.decoder, model.model.proj_out
        self._heard = [whisper.keys_and_values(layer.encoder_attn, heard) for layer in self._network.layers]
        self._said = [(keys[:, :, :0], values[:, :, :0]) for keys, values in self._heard]
        self._queries: list[list[Tensor]] = [[] for _ in self._heard]

    def step(self, tokens: Tensor) -> Tensor:
        """(sounds,) to logits (sounds, vocabulary)."""
        position = len(self._queries[0])
        states = self._network.embed_tokens.weight[tokens][:, None] + self._network.embed_positions.weight[position]
        for index, layer in enumerate(self._network.layers):
            own, normed = layer.self_attn, layer.self_attn_layer_norm(states)
            (keys, values), (key, value) = self._said[index], whisper.keys_and_values(own, normed)
            self._said[index] = torch.cat([keys, key], 2), torch.cat([values, value], 2)
            states = states + whisper.attend(own, whisper.split_heads(own.q_proj(normed)), *self._said[index])
            queries = whisper.split_heads(layer.encoder_attn.q_proj(layer.encoder_attn_layer_norm(states)))
            self._queries[index].append(queries)
            states = states + whisper.attend(layer.encoder_attn, queries, *self._heard[index])
            states = whisper.feed_forward(layer, states)
        return self._output(self._network.layer_norm(states[:, 0]))

    def attention(self, heads: list[list[int]] | None) -> np.ndarray:
        """(sounds, steps, states) for the heads that follow the speech; where unknown, the upper layers' heads."""
        layers, per_layer = len(self._heard), self._heard[0][0].shape[1]
        heads = heads or [[layer, head] for layer in range(layers // 2, layers) for head in range(per_layer)]
        total = torch.zeros(())
        for layer, head in heads:
            queries, keys = torch.cat(self._queries[layer], 2)[:, head], self._heard[layer][0][:, head]
            total = total + (queries @ keys.mT / keys.shape[-1] ** 0.5).softmax(-1)
        return total.cpu().numpy()


def _prompt(model: Whisper, decoder: _Decoder, count: int, language: str | None) -> list[tuple[str, float]]:
    """Give the decoder all of its prompt but the last token. Returns each sound's language, with its chance."""
    config = model.model.generation_config
    logits = decoder.step(torch.full((count,), config.decoder_start_token_id, device=model.device))
    tokens = {name.strip("<|>"): token for name, token in (getattr(config, "lang_to_id", None) or {}).items()}
    if not tokens:
        return [("en", 1.0)] * count  # a Whisper for English alone
    codes = [language] if language else list(tokens)
    chances, choices = logits[:, [tokens[code] for code in codes]].softmax(1).max(1)
    chosen = [codes[choice] for choice in choices.tolist()]
    decoder.step(torch.tensor([tokens[code] for code in chosen], device=model.device))
    decoder.step(torch.full((count,), config.task_to_id["transcribe"], device=model.device))
    return list(zip(chosen, chances.tolist(), strict=True))


@torch.inference_mode()
def decode(model: Whisper, sounds: list[np.ndarray], window: int, language: str | None) -> list[Decoded]:
    """Each sound is padded to `window` seconds. They go together, because each step reads all the weights."""
    config = model.model.generation_config
    decoder = _Decoder(model, torch.cat([model.encode([samples], window * SAMPLE_RATE) for samples in sounds]))
    languages = _prompt(model, decoder, len(sounds), language)
    end = config.eos_token_id
    suppressed = torch.tensor(config.suppress_tokens or [], dtype=torch.long, device=model.device)
    limits = [min(10 + _TOKENS_PER_SECOND * len(samples) // SAMPLE_RATE, _MOST_TOKENS) for samples in sounds]
    said: list[list[int]] = [[] for _ in sounds]
    scores, active = np.zeros(len(sounds)), list(range(len(sounds)))
    tokens = torch.full((len(sounds),), config.no_timestamps_token_id, device=model.device)
    while active:
        logits = decoder.step(tokens).index_fill_(1, suppressed, -torch.inf)[:, : end + 1]
        best, tokens = logits.log_softmax(1).max(1)
        for index in active:
            said[index].append(int(tokens[index]))
            scores[index] += float(best[index])
        active = [i for i in active if said[i][-1] != end and len(said[i]) < limits[i] and not ends_in_a_loop(said[i])]
    attention = decoder.attention(getattr(config, "alignment_heads", None))[:, -max(map(len, said)) :]
    results = []
    for index, row in enumerate(said):
        states = len(sounds[index]) * STATES_PER_SECOND // SAMPLE_RATE
        moments = moments_in_order(attention[index, : len(row) - 1, :states]) / STATES_PER_SECOND
        results.append(Decoded(row[:-1], moments, row[-1] == end, scores[index] / len(row), *languages[index]))
    return results
