import json
import os
import tracemalloc

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from synthetic import CPU, make_store, small_model

import tenor
from tenor.data import container
from tenor.data.batch import Feed
from tenor.data.fingerprint import Fingerprint
from tenor.data.labels import convert, infer_range
from tenor.data.scaling import Scaling
from tenor.data.sequences import MAX_STEPS, Sequences
from tenor.data.store import Store, concatenate
from tenor.system.errors import TenorError


@st.composite
def ragged(draw):
    lengths = draw(st.lists(st.integers(0, 7), min_size=1, max_size=12))
    width, random = draw(st.integers(1, 5)), np.random.default_rng(draw(st.integers(0, 99)))
    return [random.standard_normal((length, width)).astype(np.float32) for length in lengths]


def store_of(arrays, ids=None):
    samples = pl.DataFrame({"id": ids or [str(row) for row in range(len(arrays))]})
    return Store(samples, {"x": Sequences.of(arrays, width=arrays[0].shape[1])}, {"x": Fingerprint("arrays")})


@given(ragged(), st.data())
def test_any_selection_survives_saving(tmp_path_factory, arrays, data):
    rows = data.draw(st.lists(st.integers(0, len(arrays) - 1), max_size=10))
    ids = data.draw(st.lists(st.text(), min_size=len(arrays), max_size=len(arrays)))
    path = tmp_path_factory.mktemp("store") / "store"
    store_of(arrays, ids).select(np.array(rows, int)).save(path)
    opened = Store.open(path)
    assert opened.ids == [ids[row] for row in rows]
    assert len(opened.features["x"].values) == sum(len(arrays[row]) for row in rows), "padding is never stored"
    for steps, row in zip(opened.features["x"], rows, strict=True):
        np.testing.assert_array_equal(steps, arrays[row])


@given(ragged())
def test_batches_hold_each_sample_once_and_unchanged(arrays):
    width = arrays[0].shape[1]
    feed = Feed(store_of(arrays), {"x": Scaling(np.zeros(width, np.float32), np.ones(width, np.float32))}, CPU)
    seen = []
    for rows in feed.by_length(padded_steps=10):
        batch = feed[rows]
        seen += rows.tolist()
        for index, row in enumerate(rows):
            np.testing.assert_array_equal(batch.values["x"][index][batch.masks["x"][index]], arrays[row])
            assert batch.presence[index, 0] == bool(len(arrays[row]))
    assert sorted(seen) == list(range(len(arrays)))


@given(ragged())
def test_pooling_and_concatenation_agree_with_numpy(arrays):
    doubled = concatenate([store_of(arrays)] * 2).pooled().features["x"]
    for steps, array in zip(doubled, arrays * 2, strict=True):
        assert len(steps) == min(len(array), 1)
        if len(array):
            np.testing.assert_allclose(steps[0], array.mean(0), atol=1e-6)


def test_a_stores_features_are_mapped_and_not_copied(tmp_path):
    store_of([np.ones((3000, 1000), np.float32)] * 2).save(tmp_path / "store")
    tracemalloc.start()
    store = Store.open(tmp_path / "store")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert store.features["x"].values.nbytes > 20 * peak


def test_inspect_reads_only_the_header_and_opening_checks_the_rest(tmp_path):
    store_of([np.ones((300, 100), np.float32)] * 2).save(path := tmp_path / "store")
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    assert tenor.inspect(path)["samples"] == 2
    with pytest.raises(TenorError, match="altered"):
        Store.open(path)


def test_unknown_and_huge_values_standardise_to_finite_ones():
    steps = np.array([[1, 27e6, 5, np.inf], [3, -15e6, 5, 1e300], [np.nan, -np.inf, 5, np.nan], [np.nan] * 4])
    sequences = Sequences.of([steps])
    assert sequences.lengths.tolist() == [3], "a step with no known value is dropped"
    np.testing.assert_allclose(Scaling.fit(sequences)(sequences[0]), [[-1, 1, 0, 0], [1, -1, 0, 0], [0, 0, 0, 0]])


def test_scaling_is_exact_across_blocks():
    values = 1e4 + np.random.default_rng(0).standard_normal((3000, 400)).astype(np.float32)
    scaling = Scaling.fit(Sequences.of(np.split(values, 100)))
    np.testing.assert_allclose(scaling.std, values.astype(float).std(0), rtol=1e-5)


def test_too_many_steps_are_refused():
    with pytest.raises(TenorError, match="the limit is 200,000"):
        Sequences.of([np.zeros((MAX_STEPS + 1, 1))])


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ([-1, 0.2], (-1, 1)),
        ([-0.4, 1.2], (-2, 2)),
        ([-3, 0, np.nan], (-3, 3)),
        ([-3.0] * 999 + [3.33], (-3, 3)),
        ([1, 2, 5], None),
        ([0, 1, 2], None),
        ([0.1, 0.9], None),
        ([-5, 5], None),
    ],
)
def test_label_range(labels, expected):
    assert infer_range(np.array(labels, float)) == expected


def test_ranges_convert_linearly():
    assert convert(np.array([1, 3, 4.0]), (1, 5)).tolist() == [-3, 0, 1.5]


def test_a_drawn_split_is_not_drawn_again():
    store = Store(pl.DataFrame({"id": list(map(str, range(100)))}), {}, {})
    assert store.split("test").split("test").ids == store.split("test").ids


def test_drawn_splits_keep_groups_whole():
    store = make_store(400)
    store = Store(store.samples.drop("split").with_columns(group=np.arange(400) % 40), store.features, {})
    groups = [set(store.split(name).samples["group"]) for name in ("train", "dev", "test")]
    assert [len(part) for part in groups] == [28, 6, 6]
    assert len(set().union(*groups)) == 40


@pytest.mark.parametrize("kind", ["store", "model"])
def test_truncated_or_altered_files_are_refused_by_name(tmp_path, kind):
    path, open_ = tmp_path / "precious", Store.open if kind == "store" else tenor.load
    (make_store() if kind == "store" else small_model("experts")).save(path)
    whole = path.read_bytes()
    flipped = whole[:-9] + bytes([whole[-9] ^ 1]) + whole[-8:]
    relabelled = whole.replace(b"[-3.0, 3.0]", b"[-1.0, 1.0]")
    assert relabelled != whole
    for damaged in (b"", whole[:5], whole[:200], whole[:-1], flipped, relabelled):
        path.write_bytes(damaged)
        with pytest.raises(TenorError, match="precious is not a whole Tenor"):
            open_(path)


def test_a_newer_format_and_a_wrong_kind_are_named(tmp_path, monkeypatch):
    make_store().save(tmp_path / "store")
    with pytest.raises(TenorError, match="is a store, but a model is needed"):
        tenor.load(tmp_path / "store")
    with monkeypatch.context() as patch:
        patch.setitem(container.FORMAT_VERSIONS, "store", 99)
        make_store().save(tmp_path / "store")
    with pytest.raises(TenorError, match="version 99, from a newer Tenor"):
        Store.open(tmp_path / "store")


def rewritten_model(path, change):
    small_model("late-fusion").save(path)
    contents = container.read(path)
    header = json.loads(json.dumps(contents.header))
    change(header)
    container.write(path, "model", header, contents.arrays)
    return path


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda header: header.update(method="os.system"), "method 'os.system'"),
        (lambda header: header["settings"].update(width=4096, heads=8), "don't agree"),
        (lambda header: header["settings"].update(layers=10**9), "layers=1000000000 won't do"),
    ],
)
def test_a_model_file_names_no_code_and_claims_no_memory(tmp_path, change, message):
    with pytest.raises(TenorError, match=message):
        tenor.load(rewritten_model(tmp_path / "model", change))


def test_a_model_file_cannot_point_at_a_folder(tmp_path, tiny_encoder):
    def point(header):
        header["fingerprints"]["text"] = {"extractor": "text", "name": tiny_encoder}

    with pytest.raises(TenorError, match="neither a folder nor the name"):
        tenor.load(rewritten_model(tmp_path / "model", point)).predict(text="good")


def test_saved_files_follow_the_umask(tmp_path):
    before = os.umask(0o022)
    try:
        make_store().save(tmp_path / "store")
    finally:
        os.umask(before)
    assert (tmp_path / "store").stat().st_mode & 0o777 == 0o644
    assert os.listdir(tmp_path) == ["store"]
