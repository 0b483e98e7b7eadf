"""Files that release 0.1.0 wrote open whole, and give the scores that they gave then."""

import json

import pytest
from conftest import ROOT

import tenor

FOLDER = ROOT / "tests/scoring/released"
RELEASED = json.loads((FOLDER / "scores.json").read_text())


def test_the_store_opens_whole():
    store = tenor.Store.open(FOLDER / "features.store")
    assert store.samples.columns == ["id", "label", "team"]
    assert store.widths == {"text": 6, "audio": 4, "vision": 3}
    assert store.presence().sum(0).tolist() == [109, 96, 103]
    assert store.label_range == (-3, 3)


@pytest.mark.parametrize("saved_again", [False, True])
@pytest.mark.parametrize("name", RELEASED["scores"])
def test_a_model_keeps_its_scores(name, saved_again, tmp_path):
    model, expected = tenor.load(FOLDER / f"{name}.tenor"), RELEASED["scores"][name]
    if saved_again:
        model.save(tmp_path / "again.tenor")
        model = tenor.load(tmp_path / "again.tenor")
    reads_words = name == "tuned_refined"
    table = model.predict(text=RELEASED["texts"]) if reads_words else model.predict(FOLDER / "features.store").head(24)
    # Processors round differently, and 8-bit arithmetic magnifies that a little.
    tolerance = 0.02 if reads_words else 2e-4
    for column in ("score", "low", "high"):
        assert table[column].to_list() == pytest.approx(expected[column], abs=tolerance)
    assert table["label"].to_list() == expected["label"]
