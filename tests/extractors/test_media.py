import struct
import zlib

import numpy as np
import pytest
import torch
from media_files import music, tone, write_sound, write_video
from PIL import Image

from tenor.extractors import decoding
from tenor.extractors.decoding import Clip
from tenor.extractors.sight.face import Face, follow_main_face
from tenor.extractors.sound import speech
from tenor.system.errors import UnreadableMedia


def samples_of(clip):
    return np.concatenate(list(decoding.sound(clip)))


def pitch(samples):
    return np.abs(np.fft.rfft(samples)).argmax() * 16_000 / len(samples)


@pytest.mark.parametrize(
    ("name", "rate", "layout", "codec"),
    [
        ("a.wav", 8000, "mono", "pcm_u8"),
        ("a.wav", 96_000, "5.1", "pcm_s24le"),
        ("a.flac", 44_100, "stereo", "flac"),
        ("a.mp3", 22_050, "stereo", "mp3"),
        ("a.m4a", 48_000, "stereo", "aac"),
        ("a.webm", 48_000, "mono", "libopus"),
    ],
)
def test_any_rate_and_channels_with_start_and_end(tmp_path, name, rate, layout, codec):
    notes = np.concatenate([tone(frequency, 2, rate) for frequency in (300, 500, 700)])
    path = str(write_sound(tmp_path / name, notes, rate, layout, codec))
    assert len(samples_of(Clip(path))) == pytest.approx(96_000, abs=1000)
    middle = samples_of(Clip(path, 2.1, 3.9))
    assert len(middle) == pytest.approx(28_800, abs=20)
    assert [pitch(middle[:1600]), pitch(middle[-1600:])] == [500, 500]


def test_tags_need_not_be_utf_8(tmp_path):
    path = write_sound(tmp_path / "a.wav", tone(300, 1))
    assert b"Lavf" in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(b"Lavf", b"\xe9t\xe9\xff"))
    assert len(samples_of(Clip(str(path)))) == 16_000


def grey(level, shape=(32, 48)):
    return np.full((*shape, 3), level, np.uint8)


def levels(clip):
    return [round(frame.mean() / 20) for frame in decoding.frames(clip, 1)]


def test_frames_are_chosen_by_time_at_a_variable_rate(tmp_path):
    times = [*np.arange(0, 2, 0.02), *np.arange(2, 6, 0.25)]
    path = str(write_video(tmp_path / "v.mp4", [grey(20 * int(time)) for time in times], times))
    assert levels(Clip(path)) == [0, 1, 2, 3, 4, 5]
    assert levels(Clip(path, 3, 5)) == [3, 4]
    assert levels(Clip(path, 1.1, 1.2)) == [1], "a clip shorter than one period still gives a frame"
    assert list(decoding.sound(Clip(path))) == []
    with pytest.raises(UnreadableMedia, match=r"start is 60 s, but the file ends"):
        levels(Clip(path, 60))


UPRIGHT = np.concatenate([grey(250, (24, 32)), grey(0, (24, 32))])


@pytest.mark.parametrize("rotation", [90, -90, 180])
def test_a_phones_rotation_flag(tmp_path, rotation):
    path = write_video(tmp_path / "v.mp4", [np.rot90(UPRIGHT, -rotation // 90)] * 3, [0, 0.5, 1], rotation)
    np.testing.assert_allclose(next(decoding.frames(Clip(str(path)), 1)), UPRIGHT, atol=25)


def test_half_of_the_picture(tmp_path):
    path = str(write_video(tmp_path / "v.mp4", [np.rot90(UPRIGHT)] * 3, [0, 0.5, 0.9]))
    assert [levels(Clip(path, half=half))[0] > 6 for half in ("left", "right")] == [True, False]


def test_pictures_are_upright_and_opaque(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(UPRIGHT)).save(tmp_path / "p.jpg", exif=exif, quality=95)
    Image.fromarray(np.dstack([0 * UPRIGHT, 250 - UPRIGHT[..., 0]])).save(tmp_path / "p.png")
    Image.fromarray(UPRIGHT[..., 0].astype(np.uint16) << 8).save(tmp_path / "p.tif")
    for name in ("p.jpg", "p.png", "p.tif"):
        np.testing.assert_allclose(decoding.picture(str(tmp_path / name)), UPRIGHT, atol=12)


@pytest.mark.parametrize("side", [12_000, 60_000])
def test_a_huge_picture_is_refused_from_its_header(tmp_path, side):
    Image.new("L", (1, 1)).save(tmp_path / "p.png")
    small = (tmp_path / "p.png").read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + small[24:29]
    (tmp_path / "p.png").write_bytes(small[:12] + header + struct.pack(">I", zlib.crc32(header)) + small[33:])
    with pytest.raises(UnreadableMedia, match="over 120,000,000 pixels"):
        decoding.picture(str(tmp_path / "p.png"))


def test_a_huge_frame_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(decoding, "MAX_FRAME_PIXELS", 1000)
    with pytest.raises(UnreadableMedia, match="the limit is 1,000 pixels"):
        levels(Clip(str(write_video(tmp_path / "v.mp4", [grey(0)], [0]))))


def test_a_video_that_was_cut_off_is_an_error(tmp_path):
    noise = np.random.default_rng(0).integers(0, 255, (60, 32, 48, 3), np.uint8)
    path = write_video(tmp_path / "v.mp4", noise, np.arange(60) / 10, options={"movflags": "faststart"})
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(UnreadableMedia, match=r"cut off at|damaged"):
        levels(Clip(str(path)))


@pytest.mark.parametrize(
    "playlist",
    [
        "ffconcat version 1.0\nfile other.wav\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nother.wav\n#EXT-X-ENDLIST\n",
    ],
)
def test_a_playlist_cannot_make_the_decoder_open_another_file(tmp_path, monkeypatch, playlist):
    monkeypatch.chdir(tmp_path)
    write_sound(tmp_path / "other.wav", tone(300, 1))
    (tmp_path / "innocent.mp4").write_text(playlist)
    with pytest.raises(UnreadableMedia, match="not a video or sound file"):
        samples_of(Clip("innocent.mp4"))


def test_speech_chances_equal_sileros_own_model(data):
    from importlib.metadata import distribution

    model = torch.jit.load(str(distribution("silero-vad").locate_file("silero_vad/data/silero_vad.jit")))
    samples = samples_of(Clip(str(data / "clips/mosei_talk.mp4"), 0, 20))[: 600 * 512]
    expected = np.array([model(frame[None], 16_000).item() for frame in torch.from_numpy(samples).split(512)])
    ours = speech.speech_chances(np.array_split(samples, 7))
    assert 0.5 < (ours > 0.5).mean() < 1
    assert ((ours > 0.5) == (expected > 0.5)).mean() > 0.95


@pytest.mark.parametrize("kind", ["silence", "hiss", "tone", "music"])
def test_sounds_without_speech_give_no_utterance(tmp_path, kind):
    sounds = {
        "silence": np.zeros(48_000),
        "hiss": np.random.default_rng(0).normal(0, 0.1, 48_000),
        "tone": tone(220, 3),
        "music": music(),
    }
    assert list(speech.utterances(Clip(str(write_sound(tmp_path / "a.wav", sounds[kind]))))) == []


def test_cuts_fall_in_the_longest_pauses():
    time = np.arange(0, 32, 0.032)
    pauses = [(6.0, 6.2), (9.0, 10.0), (15.0, 15.2), (21.0, 21.8)]
    chances = 1.0 - np.any([(time >= start) & (time < end) for start, end in pauses], axis=0)
    assert speech.cut_at_pauses(chances, 32.0) == pytest.approx([0, 9.5, 21.4, 32], abs=0.1)
    assert np.diff(speech.cut_at_pauses(np.zeros(0), 100.0)).max() <= 15


def test_the_main_face_is_followed_and_a_bystander_never_stands_in():
    def face(x, size):
        return Face(np.array([x, 0.0]), size, np.zeros(0))

    frames = [
        [face(0, 50), face(200, 30)],
        [face(200, 30)],
        [face(200, 55), face(10, 50)],
        [face(20, 50)],
        [face(600, 40)],
    ]
    assert [chosen.centre[0] for chosen in follow_main_face(frames)] == [0, 10, 20, 600]
