"""Writing small media files for tests."""

from fractions import Fraction

import av
import numpy as np


def write_sound(path, samples, rate=16_000, layout="mono", codec="pcm_s16le"):
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, rate=rate, layout=layout)
        channels = np.tile(np.asarray(samples, np.float32), (stream.layout.nb_channels, 1))
        frame = av.AudioFrame.from_ndarray(channels, format="fltp", layout=layout)
        frame.sample_rate = rate
        container.mux([*stream.encode(frame), *stream.encode()])
    return path


def write_video(path, pictures, times, rotation=0, options=None):
    with av.open(str(path), "w", options=options) as container:
        stream = container.add_stream("libx264", time_base=Fraction(1, 1000), options={"bf": "0", "g": "10"})
        stream.height, stream.width = pictures[0].shape[:2]
        if rotation:
            stream.set_display_rotation(rotation)
        for pixels, time in zip(pictures, times, strict=True):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), format="rgb24")
            frame.pts, frame.time_base = round(1000 * time), Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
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
