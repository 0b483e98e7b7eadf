import re
import struct
import zlib
from importlib.metadata import distribution

import av
import numpy as np
import pytest
from conftest import ROOT
from media_files import music, tone, write_sound, write_video
from numpy.lib.stride_tricks import sliding_window_view
from onnxruntime import InferenceSession
from PIL import Image

from tenor.extractors import containers, decoding
from tenor.extractors.decoding import Clip
from tenor.extractors.sight.face import Face, follow_main_face, lone_faces
from tenor.extractors.sight.reel import Reel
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


NOTES = np.concatenate([tone(frequency, 4) for frequency in (300, 500, 700)])
CODECS = {"mp3": "mp3", "aac": "aac", "flac": "flac", "webm": "libopus", "ogg": "libopus", "ts": "aac", "m4a": "aac"}


def write_notes(tmp_path, kind, notes=NOTES, **how):
    return write_sound(tmp_path / f"a.{kind}", notes, codec=CODECS.get(kind, "pcm_s16le"), **how)


@pytest.mark.parametrize("noisy_start", [False, True])
def test_the_length_is_measured_where_ffmpeg_guesses_it_from_the_first_packets(tmp_path, noisy_start):
    parts = [np.zeros(20 * 16_000), np.random.default_rng(0).normal(0, 0.2, 20 * 16_000)][:: -1 if noisy_start else 1]
    path = str(write_notes(tmp_path, "aac", np.concatenate([*parts, tone(500, 2)])))
    with av.open(path) as container:
        assert abs(container.duration / 1e6 - 42) > 5
    assert decoding.duration(path) == pytest.approx(42, abs=0.2)
    assert pitch(samples_of(Clip(path, 40.5, 41.5))) == 500
    with pytest.raises(UnreadableMedia, match="start is 43 s, but the file ends at 42"):
        samples_of(Clip(path, 43))


@pytest.mark.parametrize("kind", ["mp3", "aac", "ogg", "ts"])
def test_joined_streams_are_read_to_their_end(tmp_path, kind):
    path = tmp_path / f"joined.{kind}"
    path.write_bytes(b"".join(write_notes(tmp_path, kind, notes).read_bytes() for notes in (NOTES, tone(900, 14))))
    assert decoding.duration(str(path)) == pytest.approx(26, abs=0.5)
    assert len(samples_of(Clip(str(path)))) / 16_000 == pytest.approx(26, abs=0.5)
    assert [round(pitch(samples_of(Clip(str(path), at, at + 1)))) for at in (5, 13, 24)] == [500, 900, 900]


@pytest.mark.parametrize("kind", ["mp3", "flac", "webm", "wav", "mka", "avi", "m4a"])
def test_a_file_that_holds_less_than_it_states_is_cut_off(tmp_path, kind):
    path = write_notes(tmp_path, kind, options={"movflags": "faststart"} if kind == "m4a" else None)
    assert len(samples_of(Clip(str(path)))) == pytest.approx(len(NOTES), abs=2500)
    path.write_bytes(path.read_bytes()[: int(0.8 * path.stat().st_size)])
    with pytest.raises(UnreadableMedia, match=r"cut off at \d+\.\d s of 1[12]"):
        samples_of(Clip(str(path)))
    assert pitch(samples_of(Clip(str(path), 1, 2))) == 300, "the part that is there can still be asked for"


@pytest.mark.parametrize("kind", ["mp3", "flac", "webm", "wav", "mka", "avi"])
def test_a_piped_file_never_stated_a_length(tmp_path, kind):
    path = write_notes(tmp_path, kind, piped=True)
    assert len(samples_of(Clip(str(path)))) == pytest.approx(len(NOTES), abs=2500)


def test_a_placeholder_in_a_wav_header_is_no_length(tmp_path):
    path = write_notes(tmp_path, "wav")
    path.write_bytes(
        re.sub(rb"(?s)(RIFF|data)....", rb"\1" + struct.pack("<I", 0x7FFFF000), path.read_bytes(), count=2)
    )
    assert len(samples_of(Clip(str(path)))) == len(NOTES)


def film(tmp_path, *tracks, **how):
    return str(write_video(tmp_path / "v.mkv", [grey(0)] * 12, range(12), tracks=tracks, **how))


@pytest.mark.parametrize(("default", "expected"), [(1, 500), (0, 300), (None, 300)])
def test_the_default_track_is_heard(tmp_path, default, expected):
    assert pitch(samples_of(Clip(film(tmp_path, {0: tone(300, 1)}, {0: tone(500, 1)}, default=default)))) == expected


def test_late_sound_and_gaps_keep_their_place_in_time(tmp_path):
    path = film(tmp_path, {3: tone(300, 2), 8: tone(500, 2)})
    expected = np.concatenate([np.zeros(48_000), tone(300, 2), np.zeros(48_000), tone(500, 2)])
    for start in (0, 2, 4, 6, 9):
        np.testing.assert_allclose(samples_of(Clip(path, start)), expected[start * 16_000 :], atol=1e-3)
    assert list(decoding.sound(Clip(path, 10.5))) == []


def test_a_recording_past_the_limit_is_refused(tmp_path):
    path = write_video(tmp_path / "v.mkv", [grey(0)] * 70, np.arange(70) * 3000)
    with pytest.raises(UnreadableMedia, match="hours long; the limit is 48"):
        levels(Clip(str(path)))


def test_channels_in_opposite_phase_do_not_cancel(tmp_path):
    alike, opposed = (
        samples_of(Clip(str(write_sound(tmp_path / "a.wav", [tone(300, 1), sign * tone(300, 1)], layout="stereo"))))
        for sign in (1, -1)
    )
    np.testing.assert_allclose(opposed, alike, atol=1e-4)
    np.testing.assert_allclose(alike, 2**0.5 * tone(300, 1), atol=1e-4)


@pytest.mark.parametrize(("layout", "count"), [("5.1", 6), ("7.1", 8), ("hexadecagonal", 16)])
def test_every_channel_of_many_is_heard(tmp_path, layout, count):
    for channel in (3, count - 1):
        path = write_sound(tmp_path / "a.wav", np.eye(count)[:, [channel]] * tone(300, 1, 48_000), 48_000, layout)
        assert np.abs(samples_of(Clip(str(path)))).max() == pytest.approx(0.5 / count**0.5, rel=0.05)


def grey(level, shape=(32, 48)):
    return np.full((*shape, 3), level, np.uint8)


def levels(clip):
    return [round(frame.mean() / 20) for frame in Reel().frames(clip, 1)]


def test_frames_are_chosen_by_time_at_a_variable_rate(tmp_path):
    times = [*np.arange(0, 2, 0.02), *np.arange(2, 6, 0.25)]
    path = str(write_video(tmp_path / "v.mp4", [grey(20 * int(time)) for time in times], times))
    assert levels(Clip(path)) == [0, 1, 2, 3, 4, 5]
    assert levels(Clip(path, 3, 5)) == [3, 4]
    assert levels(Clip(path, 1.1, 1.2)) == [1], "a clip shorter than one period still gives a frame"
    assert list(decoding.sound(Clip(path))) == []
    with pytest.raises(UnreadableMedia, match=r"start is 60 s, but the file ends"):
        levels(Clip(path, 60))


def test_a_clips_frames_do_not_depend_on_the_clips_before_it(tmp_path, monkeypatch):
    random = np.random.default_rng(0)
    times = np.cumsum(random.choice([0.04, 0.04, 0.7], 80))
    paths = [str(write_video(tmp_path / f"{n}.mp4", [grey(n + 2 * at) for at in range(80)], times)) for n in (0, 90)]
    opened, open_container = [], containers.open_container
    monkeypatch.setattr(containers, "open_container", lambda path: opened.append(path) or open_container(path))
    clips, end = [], 0.0
    while (start := max(end + random.choice([0, 0, 0, 0.5, -0.4, 2.5]), 0)) < times[-1] - times[0]:
        clips.append(Clip(paths[len(clips) % 9 == 8], start, end := start + random.choice([0.02, 0.3, 1.5])))
    alone, reel = [[frame.mean() for frame in Reel().frames(clip, 2)] for clip in clips], Reel()
    opened.clear()
    assert [[frame.mean() for frame in reel.frames(clip, 2)] for clip in clips] == alone
    assert len(opened) < 0.7 * len(clips)
    with pytest.raises(UnreadableMedia, match="the file ends at"):
        list(reel.frames(Clip(paths[0], times[-1] + 1, times[-1] + 2), 2))


UPRIGHT = np.concatenate([grey(250, (24, 32)), grey(0, (24, 32))])


@pytest.mark.parametrize("rotation", [90, -90, 180])
def test_a_phones_rotation_flag(tmp_path, rotation):
    path = write_video(tmp_path / "v.mp4", [np.rot90(UPRIGHT, -rotation // 90)] * 3, [0, 0.5, 1], rotation)
    np.testing.assert_allclose(next(Reel().frames(Clip(str(path)), 1)), UPRIGHT, atol=25)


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


@pytest.mark.parametrize(("kind", "white"), [("f4", 1), ("f4", 1e4), ("i4", 255), ("i4", 2**31 - 1), ("u2", 4095)])
def test_a_deep_picture_keeps_its_shades(tmp_path, kind, white):
    shades = np.tile(np.arange(256), (4, 1))
    Image.fromarray((shades / 255 * white).astype(kind)).save(tmp_path / "p.tif")
    np.testing.assert_allclose(decoding.picture(str(tmp_path / "p.tif"))[..., 0], shades, atol=1)


def test_heic_is_read_upright(tmp_path):
    heic, jpeg = (decoding.picture(str(ROOT / f"examples/face.{kind}")) for kind in ("heic", "jpg"))
    assert np.abs(heic.astype(int) - jpeg).mean() < 4
    (tmp_path / "p.heic").write_bytes((ROOT / "examples/face.heic").read_bytes()[:1000])
    with pytest.raises(UnreadableMedia):
        decoding.picture(str(tmp_path / "p.heic"))


@pytest.mark.parametrize("side", [12_000, 60_000])
def test_a_huge_picture_is_refused_from_its_header(tmp_path, side):
    Image.new("L", (1, 1)).save(tmp_path / "p.png")
    small = (tmp_path / "p.png").read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + small[24:29]
    (tmp_path / "p.png").write_bytes(small[:12] + header + struct.pack(">I", zlib.crc32(header)) + small[33:])
    with pytest.raises(UnreadableMedia, match="over 120,000,000 pixels"):
        decoding.picture(str(tmp_path / "p.png"))


def test_a_huge_frame_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("tenor.extractors.sight.reel.MAX_FRAME_PIXELS", 1000)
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


def test_speech_chances_equal_sileros_own_model():
    model = InferenceSession(distribution("silero-vad").locate_file("silero_vad/data/silero_vad_16k_op15.onnx"))
    samples = samples_of(Clip(str(ROOT / "examples/review.mp3")))[: 600 * 512]
    state, expected = np.zeros((2, 1, 128), np.float32), np.zeros(600)
    for index, window in enumerate(sliding_window_view(np.pad(samples, (64, 0)), 576)[::512]):
        chance, state = model.run(None, {"input": window[None], "state": state, "sr": np.array(16_000)})
        expected[index] = chance.item()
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


def test_speech_on_one_channel_is_not_drowned_by_the_others(tmp_path):
    spoken = samples_of(Clip(str(ROOT / "examples/spoken.mp3")))
    channels = np.random.default_rng(0).normal(0, 0.2, (6, len(spoken)))
    channels[3] = 0.05 * spoken
    (alone,) = speech.utterances(Clip(str(write_sound(tmp_path / "a.wav", 0.05 * spoken))))
    (among,) = speech.utterances(Clip(str(write_sound(tmp_path / "b.wav", channels, layout="5.1"))))
    np.testing.assert_allclose(among.samples, alone.samples, atol=1e-3)


def test_cuts_fall_in_the_longest_pauses():
    time = np.arange(0, 32, 0.032)
    pauses = [(6.0, 6.2), (9.0, 10.0), (15.0, 15.2), (21.0, 21.8)]
    chances = 1.0 - np.any([(time >= start) & (time < end) for start, end in pauses], axis=0)
    assert speech.cut_at_pauses(chances, 32.0) == pytest.approx([0, 9.5, 21.4, 32], abs=0.1)
    assert np.diff(speech.cut_at_pauses(np.zeros(0), 100.0)).max() <= 15


def face(x, size):
    return Face(np.array([x, 0.0]), size, np.zeros(0))


def test_a_face_counts_as_alone_only_if_company_is_rare():
    one, two = [face(0, 50)], [face(0, 50), face(200, 30)]
    assert len(lone_faces([one, [], one, two, one])) == 3
    assert lone_faces([two, one, two]) == []


def test_the_main_face_is_followed_and_a_bystander_never_stands_in():
    frames = [
        [face(0, 50), face(200, 30)],
        [face(200, 30)],
        [face(200, 55), face(10, 50)],
        [face(20, 50)],
        [face(600, 40)],
    ]
    assert [chosen.centre[0] for chosen in follow_main_face(frames)] == [0, 10, 20, 600]
