"""No full-size MMSA or MulT file is at hand, so these are written from the toolkits' documented layouts."""

import os
import pickle
import tracemalloc
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import torch
from synthetic import make_store

import tenor
from tenor.data.readers.inputs import read_input
from tenor.system.errors import TenorError

RANDOM = np.random.default_rng(0)
LENGTHS = {"text": [3, 5, 4], "audio": [7, 2, 0], "vision": [1, 6, 3]}
REAL = {name: [RANDOM.standard_normal((n, 4)).astype(np.float32) for n in lengths] for name, lengths in LENGTHS.items()}


def padded(sequences, side="right", size=8, fill=0.0):
    pads = [(0, size - len(steps)) if side == "right" else (size - len(steps), 0) for steps in sequences]
    return np.stack(
        [np.pad(steps, (pad, (0, 0)), constant_values=fill) for steps, pad in zip(sequences, pads, strict=True)]
    )


def mmsa_split(side="right"):
    mask = padded([np.ones((n, 1)) for n in LENGTHS["text"]], side)[..., 0]
    return {
        "text": padded(REAL["text"], side, fill=0.7),
        "text_bert": np.stack([101 * mask, mask, 0 * mask], 1),
        **{name: padded(REAL[name], side) for name in ("audio", "vision")},
        **{f"{name}_lengths": LENGTHS[name] for name in ("audio", "vision")},
        "raw_text": np.array(["one", "two", "three"]),
        "id": ["v$_$1", np.str_("v$_$2"), "w$_$0001"],
        "regression_labels": np.array([-2.4, 0, 0.1], np.float32),
    }


def read(tmp_path, content, protocol=4):
    (tmp_path / "data.pkl").write_bytes(pickle.dumps(content, protocol))
    return read_input(tmp_path / "data.pkl").with_range()


def assert_steps(store, expected):
    for name, sequences in expected.items():
        for ours, theirs in zip(store.features[name], sequences, strict=True):
            np.testing.assert_array_equal(ours, theirs)


FORMS = {
    "arrays": lambda array: array,
    "float64": lambda array: array.astype(np.float64),
    "big-endian fortran": lambda array: np.asfortranarray(array.astype(">f8")),
    "lists": lambda array: array.tolist(),
    "lists of arrays": list,
    "tensors": lambda array: torch.tensor(np.asfortranarray(array)),
}


@pytest.mark.parametrize("protocol", [2, 4, 5])
@pytest.mark.parametrize("side", ["right", "left"])
@pytest.mark.parametrize("form", FORMS)
def test_mmsa_unaligned(tmp_path, form, side, protocol):
    split = {
        k: FORMS[form](v) if getattr(v, "dtype", np.dtype("U")).kind == "f" else v for k, v in mmsa_split(side).items()
    }
    store = read(tmp_path, {"config": {"audio": {"tool": "librosa"}}, "valid": split}, protocol)
    assert_steps(store, REAL)
    assert store.samples.row(2, named=True) == {
        "id": "w$_$0001",
        "split": "valid",
        "group": "w",
        "text": "three",
        "label": 0.1,
    }
    assert store.label_range == (-3, 3)


@pytest.mark.parametrize("side", ["right", "left"])
def test_mmsa_aligned_keeps_the_zeros_of_special_tokens(tmp_path, side):
    audio = [np.pad(steps[1:-1], ((1, 1), (0, 0))) for steps in REAL["text"]]
    split = {key: value for key, value in mmsa_split().items() if not key.startswith(("audio", "vision"))}
    assert_steps(
        read(tmp_path, {"train": split | {"audio": padded(audio, side)}}), {"text": REAL["text"], "audio": audio}
    )


def test_mmsa_fets_single_video(tmp_path):
    store = read(tmp_path, {"audio": REAL["audio"][0], "vision": REAL["vision"][1]})
    assert store.ids == ["data"]
    assert_steps(store, {"audio": REAL["audio"][:1], "vision": REAL["vision"][1:2]})


def test_mult_is_left_padded_without_lengths(tmp_path):
    split = {name: padded(sequences, "left") for name, sequences in REAL.items()}
    ids = np.array([[b"v", b"0.0", b"1.5"], [b"v", b"1.5", b"3.0"], [b"w", b"0.0", b"2.0"]])
    store = read(tmp_path, {"test": split | {"labels": np.array([-1.5, 2, 0]).reshape(3, 1, 1), "id": ids}})
    assert_steps(store, REAL)
    assert (store.labels.tolist(), store.samples["group"].to_list()) == ([-1.5, 2, 0], ["v", "v", "w"])


def test_mults_iemocap(tmp_path):
    emotions = np.eye(4)[[0, 1, 3]]
    store = read(
        tmp_path, {"train": {"text": padded(REAL["text"], "left"), "labels": np.stack([1 - emotions, emotions], 2)}}
    )
    assert (store.labels.tolist(), store.labels_are_classes) == ([0, 1, -1], True)


def test_unscaled_and_infinite_columns_train_without_nan(tmp_path):
    store = make_store(80)
    store.save(tmp_path / "data.pkl")
    content = pickle.loads((tmp_path / "data.pkl").read_bytes())
    for split in content.values():
        split["vision"] *= 2e7
        split["audio"][::3, 0] = [-np.inf, np.nan, np.inf]
    model = tenor.train(read(tmp_path, content), method="late-fusion", settings={"epochs": 2, "layers": 1})
    assert model.predict(tmp_path / "data.pkl")["score"].is_finite().all()


def test_a_store_written_for_mmsa_reads_back_equal(tmp_path):
    store = make_store(40, absent=0.2)
    store.save(tmp_path / "out.pkl")
    assert pickle.loads((tmp_path / "out.pkl").read_bytes())["train"]["audio"].shape == (24, 6, 3)
    back = read_input(tmp_path / "out.pkl")
    assert back.select(np.array([back.ids.index(id_) for id_ in store.ids])).checksum() == store.checksum()


@pytest.mark.parametrize(
    ("text", "ids"),
    [("Hello, WORLD", [101, 7592, 1010, 2088, 102]), ("我不想", [101, 2769, 679, 2682, 102])],
    ids=["english", "chinese"],
)
def test_a_store_written_for_mmsa_has_all_that_its_loader_reads(tmp_path, text, ids):
    store = make_store(10).without("vision")
    texts = pl.Series([text, None, *["好" if ids[1] == 2769 else "good"] * 8])
    replace(store, samples=store.samples.with_columns(text=texts, label_T=pl.lit("0.4"))).save(tmp_path / "out.pkl")
    train = pickle.loads((tmp_path / "out.pkl").read_bytes())["train"]
    assert train["text_bert"][0].tolist() == [ids, [1] * 5, [0] * 5]
    assert train["text_bert"][1].tolist() == [[101, 102, 0, 0, 0], [1, 1, 0, 0, 0], [0] * 5]
    assert (train["vision"].shape, train["vision_lengths"]) == ((6, 5, 1), [1] * 6)
    assert train["regression_labels_T"].tolist() == [0.4] * 6
    back = read_input(tmp_path / "out.pkl")
    assert back.select(np.array([back.ids.index(id_) for id_ in store.ids])).checksum() == store.checksum()


def test_two_pickles_features_are_not_taken_to_match(tmp_path):
    for name, seed in (("english", 0), ("chinese", 1)):
        make_store(seed=seed).save(tmp_path / f"{name}.pkl")
    model = tenor.train(tmp_path / "english.pkl")
    with pytest.raises(TenorError, match="assume_same_features=True"):
        tenor.evaluate(model, tmp_path / "chinese.pkl")
    assert tenor.evaluate(model, tmp_path / "chinese.pkl", assume_same_features=True).metrics["corr"] > 0.8


class Call:
    def __init__(self, function, *arguments):
        self.call = (function, arguments)

    def __reduce__(self):
        return self.call


def test_a_pickle_that_would_run_code_is_refused_and_nothing_runs(tmp_path):
    marker = tmp_path / "ran"
    direct = Call(os.mkdir, str(marker))
    for payload in (direct, np.array([direct], object), Call(torch.storage._load_from_bytes, pickle.dumps(direct))):
        with pytest.raises(TenorError, match=r"data\.pkl was refused: it asks to run \w+\.mkdir"):
            read(tmp_path, {"train": {"text": payload}})
    assert not marker.exists()


@pytest.mark.parametrize(
    "content",
    [[1, 2], {"train": {"words": 1}}, {"train": {"text": "abc"}}, {"train": mmsa_split() | {"id": ["one"] * 2}}],
)
def test_other_layouts_get_a_message(tmp_path, content):
    with pytest.raises(TenorError, match=r"data\.pkl doesn't have the layout"):
        read(tmp_path, content)


def test_importing_holds_the_file_once(tmp_path):
    (tmp_path / "big.pkl").write_bytes(pickle.dumps({"train": {"text": np.ones((400, 50, 768))}}, 4))
    tracemalloc.start()
    read_input(tmp_path / "big.pkl")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * (tmp_path / "big.pkl").stat().st_size
