import numpy as np
import pytest
from synthetic import CPU, make_store, small_model

import tenor
from tenor.data.missing import Missing
from tenor.extractors.text.encoder import encode_texts
from tenor.extractors.text.erasure import lose


def test_a_named_modality_is_lost_by_exactly_that_share_and_higher_rates_add_to_it():
    lost = [~Missing.parse(f"text={rate}").apply(make_store(200), 0).presence() for rate in (0.2, 0.5)]
    assert [part.sum(0).tolist() for part in lost] == [[40, 0, 0], [100, 0, 0]]
    assert (lost[0] <= lost[1]).all()


def test_any_takes_one_or_two_modalities_from_that_share():
    presence = Missing.parse("any=0.3").apply(make_store(1000), 0).presence()
    assert presence.all(1).sum() == 700
    assert presence.any(1).all()
    assert len(np.unique(presence, axis=0)) == 7


def test_erased_steps_keep_their_place_and_differ_between_modalities():
    store = make_store(300, widths={"text": 12, "audio": 3}, longest=20)
    damaged = Missing.parse("steps=0.3").apply(store, 0)
    whole, batch = (small_model("mult").scorer.feed(part)[np.arange(300)] for part in (store, damaged))
    kept = batch.masks["text"]
    assert kept.sum() / whole.masks["text"].sum() == pytest.approx(0.7, abs=0.03)
    assert batch.values["text"][kept].equal(whole.values["text"][kept])
    assert (kept != batch.masks["audio"])[whole.masks["text"] & whole.masks["audio"]].float().mean() > 0.3
    np.testing.assert_allclose(damaged.pooled().features["text"][5][0], damaged.features["text"][5].mean(0), atol=1e-6)


@pytest.mark.parametrize("spec", ["text=0.5", "any=0.5", "steps=0.5"])
def test_losses_depend_on_the_seed_and_not_on_the_order_of_rows(spec):
    store, order = make_store(50), np.random.default_rng(0).permutation(50)

    def checksum(rows, seed):
        return Missing.parse(spec).apply(store.select(rows), seed).select(np.argsort(rows)).checksum()

    assert checksum(order, 0) == checksum(np.arange(50), 0) != checksum(order, 1)


def test_words_are_erased_before_the_encoder(tiny_encoder):
    store = tenor.extract({"text": ["good bad good", None, "bad"]}, text_encoder=tiny_encoder)
    erased = lose(store, Missing.parse("steps=1"), 0, CPU).features["text"]
    unknown = encode_texts(["? ? ?", None, "?"], store.fingerprints["text"], CPU)
    for ours, expected in zip(erased, unknown, strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("spec", "message"), [("text", "rate from 0 to 1"), ("text=50", "rate"), ("txt=0.5", "names 'txt'")]
)
def test_bad_protocols(spec, message):
    with pytest.raises(tenor.TenorError, match=message):
        Missing.parse(spec).apply(make_store(), 0)
