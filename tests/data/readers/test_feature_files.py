"""Ready-made features and other toolkits' folders. Feature .csd files and IEMOCAP are written from their layouts."""

import csv

import h5py
import numpy as np
import pytest
from synthetic import make_store

import tenor
from tenor.data.readers.inputs import read_input
from tenor.system.errors import TenorError

MANIFEST = {"id": ["0001", "b", "c"]}


def steps_of(store, modality):
    return [steps.tolist() for steps in store.features[modality]]


def test_a_table_is_joined_by_id_and_mismatches_are_counted_and_named(tmp_path, caplog):
    (tmp_path / "f.csv").write_text("id,x,label,y\nc,1,3,2\nstray,5,3,5\n0001,3,3,4\nc,5,3,6\n0001,0,3,0\n")
    store = read_input(MANIFEST, {"vision": tmp_path / "f.csv"})
    assert steps_of(store, "vision") == [[[3, 4]], [], [[1, 2], [5, 6]]], "no label column, and no row of zeros"
    assert "lacks 1 of the input's ids, which get no vision: b" in caplog.text
    assert "has 1 ids that are not in the input: stray" in caplog.text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,x\n1,2\n", r"No id of .*f\.csv \(1\)"),
        ("x,y\n1,2\n", "needs an `id` column"),
        ("id,x\nb,two\nc,2\n", "row 2: 'two'"),
    ],
)
def test_bad_feature_tables(tmp_path, content, message):
    (tmp_path / "f.csv").write_text(content)
    with pytest.raises(TenorError, match=message):
        read_input(MANIFEST, {"vision": tmp_path / "f.csv"})


def test_remarks_and_row_numbers_are_not_features(tmp_path):
    (tmp_path / "f.csv").write_text(",id,x,Remarks\n0,b,7,checked\n1,c,8,\n")
    assert steps_of(read_input(MANIFEST, {"vision": tmp_path / "f.csv"}), "vision") == [[], [[7]], [[8]]]


def test_columns_are_matched_by_name_and_other_columns_are_refused(tmp_path):
    store = make_store(60, longest=1)
    columns = dict(zip("xyz", store.features["audio"].values.T, strict=True))
    frame = store.samples.select("id").with_columns(**columns)
    for name, table in {"xyz": frame, "zxy": frame["z", "id", "x", "y"], "other": frame.rename({"x": "pitch"})}.items():
        table.write_csv(tmp_path / f"{name}.csv")
    model = tenor.train(store.samples, feature={"audio": tmp_path / "xyz.csv"})
    first, second = (model.predict(store.samples, feature={"audio": tmp_path / f"{n}.csv"}) for n in ("xyz", "zxy"))
    assert first.equals(second)
    with pytest.raises(
        TenorError, match=r"came from table \(xyz.csv\), 3 wide, but the input's came from table \(other"
    ):
        model.predict(store.samples, feature={"audio": tmp_path / "other.csv"})


def test_folders_of_arrays_archives_and_python_arrays(tmp_path):
    arrays = {"c": np.array([[1, 2], [3, 4]]), "0001": np.array([5, 6])}
    (tmp_path / "set/audio").mkdir(parents=True)
    for id_, array in arrays.items():
        np.save(tmp_path / f"set/audio/{id_}.npy", array)
    np.savez(tmp_path / "all.npz", **arrays)
    expected = [[[5, 6]], [], [[1, 2], [3, 4]]]
    for source in (tmp_path / "set/audio", tmp_path / "all.npz", arrays, [arrays["0001"], None, arrays["c"]]):
        assert steps_of(read_input(MANIFEST, {"audio": source}), "audio") == expected
    assert read_input(tmp_path / "set").ids == ["0001", "c"]
    (tmp_path / "set/labels.csv").write_text("id,label\n0001,1\nb,0\nc,-1\n")
    assert steps_of(read_input(tmp_path / "set"), "audio") == expected


def test_an_array_file_of_objects_is_refused(tmp_path):
    np.save(tmp_path / "b.npy", np.array([{}], object))
    with pytest.raises(TenorError, match=r"b\.npy is not a plain NumPy array"):
        read_input(MANIFEST, {"audio": tmp_path})


@pytest.mark.parametrize("name", ["b.npy", "all.npz"])
def test_damaged_array_files_get_a_message(tmp_path, name):
    np.save(tmp_path / "b.npy", np.ones(2))
    np.savez(tmp_path / "all.npz", b=np.ones(2))
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes().replace(b"}", b"("))
    with pytest.raises(TenorError, match=name):
        read_input(MANIFEST, {"audio": tmp_path / name})


@pytest.mark.parametrize(
    ("name", "width"),
    [("openface1_all_columns", 427), ("openface2_action_units", 35), ("openface2_pose_no_spaces", 41)],
)
def test_real_openface_files(data, name, width):
    with (data / f"formats/{name}.csv").open() as file:
        tracked = [row for row in csv.DictReader(file, skipinitialspace=True) if float(row["success"])]
    store = read_input(data / f"formats/{name}.csv")
    steps, columns = store.features["vision"][0], store.fingerprints["vision"].options["columns"]
    assert steps.shape == (len(tracked), width)
    np.testing.assert_allclose(steps[:, columns.index("AU12_r")], [float(row["AU12_r"]) for row in tracked], rtol=1e-6)


def test_an_openface_folder_follows_names_and_the_main_face(tmp_path):
    (tmp_path / "v").mkdir()
    (tmp_path / "v/1.csv").write_text(
        "frame, face_id, confidence, success, a, b\n1,0,1,1,1,2\n1,1,1,1,9,9\n2,0,1,1,3,4\n3,0,0,0,7,7\n"
    )
    (tmp_path / "v/2.csv").write_text("frame,confidence,success,b,a\n1,1,1,6,5\n")
    store = read_input({"video_id": ["v", "v"], "clip_id": ["2", "1"]}, {"vision": tmp_path})
    assert steps_of(store, "vision") == [[[5, 6]], [[1, 2], [3, 4]]]


def write_csd(path, videos):
    with h5py.File(path, "w") as file:
        for video, (features, intervals) in videos.items():
            file[f"All Things/data/{video}/features"], file[f"All Things/data/{video}/intervals"] = features, intervals


def test_csd_files_are_cut_by_the_labels_intervals(tmp_path, caplog):
    seconds = [[t, t + 1] for t in range(4)]
    write_csd(
        tmp_path / "CMU_Labels.csd", {"v": ([[2.0, 9], [-1.0, 9]], [[2, 4], [0, 2]]), "w": ([[0.5, 9]], [[0, 1]])}
    )
    write_csd(tmp_path / "CMU_COVAREP.csd", {"v": ([[1.0], [2], [3], [4]], seconds)})
    words = np.array([[b"not"], [b"sp"], [b"very"], [b"good"]])
    write_csd(tmp_path / "CMU_TimestampedWords.csd", {"v": (words, seconds), "w": (words[1:2], seconds[:1])})
    store = read_input(tmp_path)
    assert store.samples.select("id", "label", "text").rows() == [
        ("v$_$1", 2, "very good"),
        ("v$_$2", -1, "not"),
        ("w$_$1", 0.5, None),
    ]
    assert steps_of(store, "audio") == [[[3], [4]], [[1], [2]], []]
    assert "lacks 1 of 3 samples: w$_$1" in caplog.text


def test_a_csd_file_with_two_widths_names_the_videos(tmp_path):
    write_csd(tmp_path / "Labels.csd", {"first": ([[1.0]], [[0, 1]]), "second": ([[1.0]], [[0, 1]])})
    write_csd(tmp_path / "COVAREP.csd", {"first": ([[1.0, 2.0]], [[0, 1]]), "second": ([[1.0]], [[0, 1]])})
    with pytest.raises(TenorError, match="2 in first and 1 in second"):
        read_input(tmp_path)


def test_a_csd_file_cannot_point_into_another_file(tmp_path):
    write_csd(tmp_path / "other.h5", {"v": ([[1.0]], [[0, 1]])})
    with h5py.File(tmp_path / "labels.csd", "w") as file:
        file["root"] = h5py.ExternalLink(str(tmp_path / "other.h5"), "All Things")
    with pytest.raises(TenorError, match="is a link"):
        read_input(tmp_path / "labels.csd")


def test_the_real_sdk_labels_equal_mmsas(data):
    ours, mmsa = read_input(data / "formats/CMU_MOSI_Opinion_Labels.csd"), read_input(data / "mosi/label.csv")
    joined = ours.samples.join(mmsa.samples, "id")
    assert (len(joined), joined["group"].n_unique()) == (2199, 93)
    np.testing.assert_allclose(joined["label"], joined["label_right"], atol=1e-5)


def test_the_iemocap_release_folder(tmp_path):
    for session in "15":
        dialog, folder = f"Ses0{session}F_impro01", tmp_path / f"Session{session}/dialog"
        for part in ("EmoEvaluation", "transcriptions", "avi/DivX"):
            (folder / part).mkdir(parents=True)
        turns = [("F000", "exc"), ("M000", "fru"), ("F001", "xxx"), ("M001", "neu"), ("F002", "sur")]
        lines = [
            f"[{n}.5000 - {n + 1}.0000]\t{dialog}_{turn}\t{code}\t[2.5, 2.5, 2.5]\nC-E2:\tNeutral;\t()\n"
            for n, (turn, code) in enumerate(turns)
        ]
        (folder / f"EmoEvaluation/{dialog}.txt").write_text(
            "% [START_TIME - END_TIME] TURN_NAME EMOTION [V, A, D]\n\n" + "\n".join(lines)
        )
        (folder / f"EmoEvaluation/._{dialog}.txt").write_bytes(b"\0\5")
        (folder / f"transcriptions/{dialog}.txt").write_text(f"{dialog}_F000 [000.5000-001.0000]: Excuse me.\nM: Hm.\n")
        (folder / f"avi/DivX/{dialog}.avi").touch()
    samples = read_input(tmp_path).samples
    assert samples["split"].to_list() == ["train"] * 3 + ["test"] * 3
    assert samples.select("label", "picture_half", "start", "text").rows()[:3] == [
        (1, "left", 0.5, "Excuse me."),
        (-1, "right", 1.5, None),
        (0, "right", 3.5, None),
    ]
