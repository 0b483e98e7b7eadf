"""Whether a recording has a party per channel, and when each of them speaks.

A party's channel is at times much louder than any other. A copy of a voice, as in stereo, bleed or echo, never is,
provided that it is compared with what the other channel held just before.
"""

import numpy as np

from tenor.extractors.sound.speech import FRAME, FRAME_RATE, SPEECH

_SILENCE = -80.0  # dB
_RINGING = 40 / FRAME_RATE  # dB a frame: sound dies away at least this fast, even in a hall
_LONGEST_ECHO = round(2 * FRAME_RATE)
_ECHO_CORRELATION = 0.25
_CLEAR_SPEECH = 0.8
_LEAST_LEAD, _LEADS_TOGETHER = 5.0, 16.0  # dB, of each party over the other
# A lead counts if it holds for so many frames, and for such a share of the channel's speech.
_LEADING_FRAMES, _LEADING_SHARE = round(0.4 * FRAME_RATE), 0.01
_ABOVE_BLEED, _BELOW_USUAL = 6.0, 15.0  # dB
_SYLLABLE = round(0.25 * FRAME_RATE)


def frame_levels(channels: np.ndarray) -> np.ndarray:
    """(channels, samples) to (channels, frames), in dB."""
    frames = np.pad(channels, ((0, 0), (0, -channels.shape[1] % FRAME))).reshape(len(channels), -1, FRAME)
    return 10 * np.log10(frames.var(2) + 10 ** (_SILENCE / 10))


def _echo_delays(source: np.ndarray, copy: np.ndarray) -> np.ndarray:
    """The delays, in frames, at which one channel rises and falls as the other did while that was loud."""
    loud = np.flatnonzero(source > _peak(source) - _BELOW_USUAL)
    sent, received = (np.diff(levels, prepend=levels[0]).clip(-10, 10) for levels in (source, copy))
    sent, received = sent[loud] - sent[loud].mean(), np.pad(received, (0, _LONGEST_ECHO))
    later = (received[loud + delay] for delay in range(_LONGEST_ECHO))
    correlations = np.array([sent @ steps / (len(loud) * sent.std() * steps.std() + 1e-6) for steps in later])
    return np.flatnonzero(correlations > max(_ECHO_CORRELATION, 4 / np.sqrt(len(loud))))


def _lead(levels: np.ndarray, other: np.ndarray) -> np.ndarray:
    """For each frame, by how many dB a channel exceeds all that could have come to it from the other."""
    frames = np.arange(len(levels))
    echoes = (0, *_echo_delays(other, levels), *-_echo_delays(levels, other))
    delays = {delay + jitter for delay in echoes for jitter in (-1, 0, 1)}
    arriving = np.max([np.take(other, frames - delay, mode="clip") for delay in delays], 0)
    return levels - (np.maximum.accumulate(arriving + _RINGING * frames) - _RINGING * frames)


def _peak(values: np.ndarray) -> float:
    """What a fair number of the values reach."""
    count = max(_LEADING_FRAMES, int(_LEADING_SHARE * len(values)))
    return float(np.sort(values)[-count]) if len(values) >= count else -np.inf


def _clear_speech(chances: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """The frames whose loudness is a voice's, and not that of the music or noise under it."""
    background = levels[chances < 1 - _CLEAR_SPEECH]
    return (chances > _CLEAR_SPEECH) & (levels > (np.quantile(background, 0.9) if len(background) else _SILENCE))


def party_chances(chances: np.ndarray, levels: np.ndarray) -> dict[int, np.ndarray]:
    """From (channels, frames), each party's channel and its chances of speech, less what the others leak into it."""
    clear = [_clear_speech(*channel) for channel in zip(chances, levels, strict=True)]
    usual = [_peak(level[speaks]) for level, speaks in zip(levels, clear, strict=True)]
    speaking = [int(channel) for channel in np.argsort(usual)[::-1] if usual[channel] > -np.inf]

    def peak_lead(channel: int, other: int) -> float:
        return _peak(_lead(levels[channel], levels[other])[clear[channel]])

    def are_apart(channel: int, other: int) -> bool:
        leads = peak_lead(channel, other), peak_lead(other, channel)
        return min(leads) >= _LEAST_LEAD and sum(leads) >= _LEADS_TOGETHER

    parties: list[int] = []
    for channel in speaking:
        if all(are_apart(channel, other) for other in parties):
            parties.append(channel)

    def own_chances(channel: int) -> np.ndarray:
        own = chances[channel] > SPEECH
        for other in set(parties) - {channel}:
            above_bleed = _ABOVE_BLEED - peak_lead(other, channel)
            # A telephone's echo comes and goes, so the channels' best separation understates it.
            near_usual = usual[channel] - usual[other] - _BELOW_USUAL
            own &= _lead(levels[channel], levels[other]) > max(above_bleed, near_usual)
        # Only a syllable's peak need stand out.
        nearby = np.convolve(own, np.ones(2 * _SYLLABLE + 1))[_SYLLABLE:-_SYLLABLE] > 0
        return chances[channel] * nearby

    return {channel: own_chances(channel) for channel in sorted(parties)}
