import numpy as np
import pytest
import torch
import transformers
from conftest import ROOT
from media_files import said, write_sound
from synthetic import CPU

import tenor
from tenor.extractors import decoding, pretrained
from tenor.extractors.decoding import Clip
from tenor.extractors.recipes import DEFAULT, TRANSCRIBER, media_extractor
from tenor.extractors.sound import greedy, speech, whisper, words
from tenor.extractors.sound.listening import Listening


def heard(path, fingerprint=TRANSCRIBER):
    transcriber = media_extractor(fingerprint, CPU)
    return words.from_bytes(np.concatenate(transcriber.encode(list(transcriber.read(Clip(str(path)))))))


def decoded(*sounds):
    folder = pretrained.model_folder(TRANSCRIBER)
    states = [whisper.load_encoder(folder, CPU)(np.pad(samples, (0, 480_000 - len(samples)))) for samples in sounds]
    return greedy.decode(whisper.load_decoder(folder, CPU), states, [len(s) / 16_000 for s in sounds], None)


@torch.no_grad()
def test_decoding_agrees_with_transformers():
    folder, samples = pretrained.model_folder(TRANSCRIBER), said("awful")
    (ours,), stock = decoded(samples), transformers.WhisperForConditionalGeneration.from_pretrained(folder)
    config = stock.generation_config
    prompt = [config.decoder_start_token_id, config.lang_to_id["<|en|>"], config.task_to_id["transcribe"]]
    tokens = torch.tensor([[*prompt, config.no_timestamps_token_id, *ours.tokens]])
    mel = transformers.WhisperFeatureExtractor()(samples, sampling_rate=16_000, return_tensors="pt").input_features
    encoder, padded = whisper.load_encoder(folder, CPU), np.pad(samples, (0, 480_000 - len(samples)))
    torch.testing.assert_close(encoder.spectrogram(padded), mel[0].T, atol=1e-3, rtol=0)
    outputs = stock(mel, decoder_input_ids=tokens)
    logits, (states,) = outputs.logits[0, len(prompt) :], outputs.encoder_last_hidden_state
    errors = (encoder(padded) - states).norm(dim=1) / states.norm(dim=1)
    assert errors[: len(samples) // 320].median() < 0.06
    logits[:, config.suppress_tokens] = -torch.inf
    best, expected = logits[:, : config.eos_token_id + 1].log_softmax(1).max(1)
    assert [*ours.tokens, config.eos_token_id] == expected.tolist()
    assert ours.confidence == pytest.approx(float(best.mean()), abs=0.05)


@torch.no_grad()
def test_the_voices_encoder_equals_transformers():
    samples, voice = np.resize(said("awful"), 480_000), media_extractor(DEFAULT["audio"], CPU)
    stock = transformers.WhisperModel.from_pretrained(pretrained.model_folder(DEFAULT["audio"])).encoder
    mel = transformers.WhisperFeatureExtractor()(samples, sampling_rate=16_000, return_tensors="pt").input_features
    third = stock(mel, output_hidden_states=True).hidden_states[3][0].unflatten(0, (-1, 10)).mean(1)
    np.testing.assert_allclose(voice.encode([samples])[0][:, :512], third, atol=2e-3)


def test_a_transcript_does_not_depend_on_the_sounds_beside_it():
    (alone,), (_, together) = decoded(said("clean")), decoded(said("awful"), said("clean"))
    assert alone.tokens == together.tokens
    assert alone.moments.tolist() == together.moments.tolist()


def test_moments_never_go_back():
    attention = np.array([[0, 0.9, 0, 0], [0.6, 0, 0.4, 0], [0, 0, 0, 1]])
    assert greedy.moments_in_order(attention).tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("tokens", "loops"),
    [
        ([9, *[1] * 16], True),
        ([9, *range(20, 30), *range(20, 30), *range(20, 30)], True),
        ([*range(20, 40), *range(20, 40)], False),
        ([1, 2] * 4, False),
    ],
)
def test_a_loop_is_more_than_saying_it_again(tokens, loops):
    assert greedy.ends_in_a_loop(tokens) == loops


def test_a_sentence_in_another_language_is_not_passed_over(data, tmp_path):
    chinese = speech.levelled(np.concatenate(list(decoding.sound(Clip(str(data / "clips/sims_negative.mp4"))))))
    both = np.concatenate([speech.levelled(said("clean")), np.zeros(4000), chinese])
    text = words.text_of(words.words_of(heard(write_sound(tmp_path / "a.wav", both))))
    assert "clean and fast" in text
    assert "我不想" in text


def pretend(monkeypatch, attempt):
    """`attempt` gives, from a sound's seconds, whether its decoding ends and how confident it is."""

    def decode(decoder, heard, seconds, language):
        moments = [np.arange(0, length, 0.5) for length in seconds]
        return [greedy.Decoded([665] * len(m), m, *attempt(m[-1]), "en", 1.0) for m in moments]

    monkeypatch.setattr(greedy, "decode", decode)
    monkeypatch.setattr(whisper.Encoder, "__call__", lambda *_: None)


def test_what_does_not_fit_the_decoder_is_heard_in_parts(monkeypatch):
    pretend(monkeypatch, lambda seconds: (seconds < 5, -0.1))
    passages = heard(ROOT / "examples/review.mp3")
    assert {passage.doubt for passage in passages} == {None}
    assert np.diff([0, *(word.first for word in words.words_of(passages)), 32]).max() < 1.5


@pytest.mark.parametrize(("ends", "confidence", "kept"), [(True, -1.2, True), (True, -2, False), (False, 0, False)])
def test_an_unsure_transcript_is_kept_a_guessed_or_looping_one_is_not_and_each_is_reported(
    ends, confidence, kept, monkeypatch, cli, fresh_cache, tiny_encoder
):
    pretend(monkeypatch, lambda _: (ends, confidence))
    for _ in ("made", "cached"):
        notices = cli("extract", ROOT / "examples/spoken.mp3", "--text-encoder", tiny_encoder, "--out", "s", "--force")[
            2
        ]
        assert ("may be wrong" if kept else "Left out words") in notices
        assert "spoken.mp3" in notices
        assert bool(tenor.Store.open("s").texts[0]) == kept


def test_a_fixed_language_is_used_and_cached_apart(tmp_path):
    german = Listening(language="de-AT").transcription()
    assert german != TRANSCRIBER
    assert heard(write_sound(tmp_path / "a.wav", said("awful")), german)[0].language == "de"


def test_another_whisper_by_its_folder():
    folder = str(pretrained.model_folder(TRANSCRIBER))
    assert pretrained.model_folder(Listening(transcriber=folder).transcription()).samefile(folder)


def test_wrong_options_are_refused(tiny_encoder):
    with pytest.raises(tenor.TenorError, match=r"one of af, .*; not 'German'"):
        Listening(language="German").transcription()
    with pytest.raises(tenor.TenorError, match="is not a Whisper"):
        Listening(transcriber=tiny_encoder).transcription()
    for count in (0, 21, 1.5, "2"):
        with pytest.raises(tenor.TenorError, match="whole number from 1 to 20"):
            Listening(speakers=count)
