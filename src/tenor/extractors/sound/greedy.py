"""Whisper's decoder: the likeliest token at each step, and the moment in the sound at which each was heard."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from tenor.extractors.frozen.layers import attend, split_heads
from tenor.extractors.sound.whisper import STATES_PER_SECOND, Decoder

# A script that Whisper spells in bytes takes up to 40 tokens a second.
_TOKENS_PER_SECOND, _MOST_TOKENS, _POSITIONS = 50, 440, 448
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


class _Saying:
    """Takes a token for each sound at each step, and remembers the earlier ones."""

    def __init__(self, decoder: Decoder, heard: list[Tensor]) -> None:
        self._decoder, self.position = decoder, 0
        # By sound, and then by layer: keys and values. Each sound has a length of its own.
        self._heard = [
            [split_heads(layer.hear(part[None]), 2).contiguous() for layer in decoder.layers] for part in heard
        ]
        _, _, heads, _, width = self._heard[0][0].shape
        self._said = heard[0].new_empty(len(decoder.layers), 2, len(heard), heads, _POSITIONS, width)
        self._queries = heard[0].new_empty(len(decoder.layers), len(heard), heads, _POSITIONS, width)

    def step(self, tokens: list[int], active: Sequence[int]) -> Tensor:
        """To (sounds, 1, width), which means nothing for a sound that isn't active: it is spared the listening."""
        states, now = self._decoder.embed(tokens, self.position), slice(self.position, self.position + 1)
        self.position += 1
        for index, layer in enumerate(self._decoder.layers):
            own, said = split_heads(layer.to_said.project(layer.to_said.norm(states)), 3), self._said[index]
            said[..., now, :] = own[1:]
            states = layer.to_said.output(attend(own[0], *said[..., : now.stop, :])).add_(states)
            queries = self._queries[index, ..., now, :] = split_heads(
                layer.to_heard.project(layer.to_heard.norm(states))
            )[0]
            attended = torch.zeros_like(states)
            for sound in active:
                attended[sound] = attend(queries[sound, None], *self._heard[sound][index])
            states = layer.feed_forward(layer.to_heard.output(attended).add_(states))
        return states

    def attention(self, sound: int, steps: slice) -> np.ndarray:
        """(steps, states) for the heads that follow the speech; where unknown, the upper layers' heads."""
        layers, _, per_layer = self._queries.shape[:3]
        upper = [[layer, head] for layer in range(layers // 2, layers) for head in range(per_layer)]
        total = torch.zeros(())
        for layer, head in self._decoder.settings.get("alignment_heads") or upper:
            queries, keys = self._queries[layer, sound, head, steps], self._heard[sound][layer][0, 0, head].float()
            total = total + (queries @ keys.T / keys.shape[-1] ** 0.5).softmax(-1)
        return total.cpu().numpy()

    def prompt(self, language: str | None) -> list[tuple[str, float]]:
        """Take all of the prompt but its last token. Returns each sound's language, with its chance."""
        settings, sounds = self._decoder.settings, range(len(self._heard))
        states = self.step([settings["decoder_start_token_id"]] * len(sounds), sounds)
        tokens = {name.strip("<|>"): token for name, token in (settings.get("lang_to_id") or {}).items()}
        if not tokens:
            return [("en", 1.0)] * len(sounds)  # a Whisper for English alone
        codes = [language] if language else list(tokens)
        chances, choices = self._decoder.logits(states)[:, [tokens[code] for code in codes]].softmax(1).max(1)
        chosen = [codes[choice] for choice in choices.tolist()]
        self.step([tokens[code] for code in chosen], sounds)
        self.step([settings["task_to_id"]["transcribe"]] * len(sounds), sounds)
        return list(zip(chosen, chances.tolist(), strict=True))


@torch.inference_mode()
def decode(decoder: Decoder, heard: list[Tensor], seconds: list[float], language: str | None) -> list[Decoded]:
    """From the encoder's states of sounds of these lengths. They go together, because each step reads all weights."""
    saying = _Saying(decoder, heard)
    languages, first = saying.prompt(language), saying.position
    end, suppressed = decoder.settings["eos_token_id"], decoder.settings.get("suppress_tokens") or []
    banned = torch.tensor(suppressed, dtype=torch.long, device=decoder.device)
    limits = [min(10 + int(_TOKENS_PER_SECOND * length), _MOST_TOKENS) for length in seconds]
    said: list[list[int]] = [[] for _ in heard]
    scores, active = np.zeros(len(heard)), list(range(len(heard)))
    tokens = [decoder.settings["no_timestamps_token_id"]] * len(heard)
    while active:
        logits = decoder.logits(saying.step(tokens, active)[active]).index_fill_(1, banned, -torch.inf)[:, : end + 1]
        log_chances = logits.log_softmax(1).cpu().numpy()
        for index, row in zip(active, log_chances, strict=True):
            tokens[index] = int(row.argmax())
            said[index].append(tokens[index])
            scores[index] += row[tokens[index]]
        active = [i for i in active if said[i][-1] != end and len(said[i]) < limits[i] and not ends_in_a_loop(said[i])]
    results = []
    for index, row in enumerate(said):
        attention = saying.attention(index, slice(first, first + len(row) - 1))
        moments = moments_in_order(attention[:, : int(seconds[index] * STATES_PER_SECOND)]) / STATES_PER_SECOND
        results.append(Decoded(row[:-1], moments, row[-1] == end, scores[index] / len(row), *languages[index]))
    return results
