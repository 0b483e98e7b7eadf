"""Writing small media files for tests."""

from fractions import Fraction
from types import SimpleNamespace

import av
import numpy as np
from conftest import ROOT

from tenor.extractors import decoding

# The sentences of examples/review.mp3 that tests speak, with their times.
SENTENCES = {
    "wonderful": (5.35, 7.35),
    "clean": (7.45, 11.6),
    "crashed": (11.75, 17.0),
    "awful": (17.15, 18.6),
    "disappointed": (22.6, 24.65),
    "happy": (29.35, 31.95),
}


def write_sound(path, samples, rate=16_000, layout="mono", codec="pcm_s16le", piped=False, options=None):
    """`samples` is (channels, samples), or one row for every channel. `piped` writes it with no going back."""
    with open(path, "wb") as file:
        target = SimpleNamespace(write=file.write, name=str(path)) if piped else file
        with av.open(target, "w", options=options) as container:
            _add_sound(container, container.add_stream(codec, rate=rate, layout=layout), {0: samples})
    return path


def _add_sound(container, stream, parts):
    """`parts` is samples by the second at which they start."""
    layout, rate = stream.codec_context.layout, stream.codec_context.sample_rate
    for start, samples in parts.items():
        channels = np.broadcast_to(np.float32(samples), (layout.nb_channels, np.shape(samples)[-1]))
        for at in range(0, channels.shape[1], 1024):
            interleaved = channels[:, at : at + 1024].T.reshape(1, -1).copy()
            frame = av.AudioFrame.from_ndarray(interleaved, format="flt", layout=layout.name)
            frame.sample_rate, frame.time_base, frame.pts = rate, Fraction(1, rate), round(start * rate) + at
            container.mux(stream.encode(frame))
    container.mux(stream.encode())


def write_video(path, pictures, times, rotation=0, options=None, tracks=(), default=0, layout="mono"):
    """Each of `tracks` is a sound's samples by the second at which they start."""
    with av.open(str(path), "w", options=options) as container:
        stream = container.add_stream("libx264", time_base=Fraction(1, 1000), options={"bf": "0", "g": "10"})
        stream.codec_context.height, stream.codec_context.width = pictures[0].shape[:2]
        sounds = [container.add_stream("pcm_s16le", rate=16_000, layout=layout) for _ in tracks]
        for index, sound in enumerate(sounds):
            sound.disposition = av.stream.Disposition.default.value * (index == default)
        if rotation:
            stream.set_display_rotation(rotation)
        for pixels, time in zip(pictures, times, strict=True):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), format="rgb24")
            frame.pts, frame.time_base = round(1000 * time), Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
        for sound, parts in zip(sounds, tracks, strict=True):
            _add_sound(container, sound, parts)
    return path


def tone(frequency, seconds, rate=16_000):
    return 0.5 * np.sin(2 * np.pi * frequency * np.arange(int(seconds * rate)) / rate)


def music(seconds=6):
    """Plucked chords with overtones, over a drum."""
    beat, notes = np.exp(-np.arange(8000) / 2500), [262, 330, 392, 440, 349, 294]
    drum = np.random.default_rng(0).standard_normal(8000) * beat**8
    chords = (
        sum(tone(notes[n % 6] * ratio, 0.5) / ratio for ratio in (0.5, 1, 1.25, 1.5, 2, 3)) for n in range(2 * seconds)
    )
    return 0.2 * np.concatenate([chord * beat + drum for chord in chords])


def said(sentence, deep=False):
    """One of SENTENCES. Slowed down, it is in another, deeper voice."""
    clip = decoding.Clip(str(ROOT / "examples/review.mp3"), *SENTENCES[sentence])
    return 0.7 * np.concatenate(list(decoding.sound(clip, 23_000 if deep else 16_000)))


def dialogue(*sentences, deep=False):
    """(2, samples), with the parties speaking by turns, and the times at which the turns change."""
    sounds = [np.pad(said(sentence, deep and turn % 2), (0, 2400)) for turn, sentence in enumerate(sentences)]
    channels = np.hstack([np.eye(2)[:, [turn % 2]] * samples for turn, samples in enumerate(sounds)])
    return channels, np.cumsum([len(samples) for samples in sounds[:-1]]) / 16_000
