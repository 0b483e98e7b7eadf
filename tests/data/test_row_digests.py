import numpy as np
import polars as pl

from tenor.data.fingerprint import Fingerprint
from tenor.data.readers.inputs import read_input
from tenor.data.row_digests import row_digests, seen_before, with_content_digests
from tenor.data.sequences import Sequences
from tenor.data.store import Store


def test_a_text_is_recognised_wherever_it_stands_and_a_shared_id_is_no_match():
    seen = row_digests(read_input({"text": ["Good", "Very  bad", "So so"], "label": [1, -1, 0]}))
    later = read_input({"text": ["New", "Very bad ", "Good"], "label": [1, 1, 1]})
    assert seen.dtype == np.int64
    assert seen_before(later, seen).tolist() == [False, True, True]


def test_media_are_recognised_by_content_and_times_even_once_they_are_gone(tmp_path):
    for name, content in {"a.wav": b"one", "copy.wav": b"one", "b.wav": b"two"}.items():
        (tmp_path / name).write_bytes(content)
    seen = row_digests(read_input({"audio": [str(tmp_path / "a.wav")], "start": [2]}))
    rows = {"audio": [str(tmp_path / name) for name in ("copy.wav", "copy.wav", "b.wav")], "start": [2, 5, 2]}
    with_content_digests(read_input(rows | {"text": ["A transcript"] * 3})).save(tmp_path / "store")
    (tmp_path / "copy.wav").unlink()
    assert seen_before(Store.open(tmp_path / "store"), seen).tolist() == [True, False, False]


def test_ready_made_features_are_recognised():
    def store(*values):
        features = Sequences.of(np.full((2, 3), value) for value in values)
        return Store(pl.DataFrame({"id": ["1", "2"]}), {"audio": features}, {"audio": Fingerprint("arrays")})

    assert seen_before(store(2.0, 3.0), row_digests(store(1.0, 2.0))).tolist() == [True, False]


def test_a_test_row_that_repeats_a_training_rows_words_is_new_unless_it_was_seen_too():
    store = read_input({"text": ["Thanks", "Thanks"], "split": ["train", "test"]})
    assert seen_before(store, row_digests(store.split("train"))).tolist() == [True, False]
    assert seen_before(store, row_digests(store)).tolist() == [True, True]
