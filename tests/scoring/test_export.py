import json

import numpy as np
import onnxruntime
import pytest
from synthetic import WIDTHS, changed, make_store, small_model, small_settings

import tenor
from tenor.data.missing import Missing
from tenor.methods import METHODS, find_method
from tenor.scoring import onnx_export


def padded_inputs(store, widths):
    """As a user would build them, but with rubbish under the masks and holes in them."""
    inputs = {}
    for name, width in widths.items():
        sequences = list(store.features[name]) if name in store.features else [np.zeros((0, width))] * len(store)
        values = np.full((len(store), max(2 * max(map(len, sequences)) - 1, 1), width), 1e3, np.float32)
        mask = np.zeros(values.shape[:2], bool)
        for row, steps in enumerate(sequences):
            values[row, : 2 * len(steps) : 2], mask[row, : 2 * len(steps) : 2] = steps, True
        inputs |= {name: values, f"{name}_mask": mask}
    return inputs


def assert_agrees(model, path, store):
    session = onnxruntime.InferenceSession(path)
    parts = [store, store.select(np.array([3])), store.pooled(), Missing.parse("any=0.6").apply(store, 0)]
    for part in [*parts, *(store.only([name]) for name in store.features), store.only([])]:
        found, expected = session.run(None, padded_inputs(part, model.scorer.widths)), model.scorer.score(part)
        low, high = model.label_range
        np.testing.assert_allclose(found[0], low + (expected.score + 3) / 6 * (high - low), atol=1e-4)
        if len(found) > 1:
            assert found[1].argmax(1).tolist() == expected.classes.tolist()
    return session


@pytest.mark.parametrize("method", [name for name in METHODS if find_method(name).exportable])
def test_onnx_agrees_with_pytorch_at_any_size_and_with_modalities_missing(method, tmp_path):
    # Exporting takes seconds a layer, and these two have nine encoders.
    settings = small_settings(method, **{"layers": 1} if method in ("mult", "pamd") else {})
    task = "classification" if method == "pamd" else "regression"
    model = tenor.train(make_store(absent=0.1), method=method, task=task, settings=settings, device="cpu")
    model.export(tmp_path / "model.onnx")
    session = assert_agrees(model, tmp_path / "model.onnx", make_store(20, seed=5, longest=70, absent=0.2))
    assert [given.shape for given in session.get_inputs()[:2]] == [
        ["samples", "text_steps", 12],
        ["samples", "text_steps"],
    ]
    assert json.loads(session.get_modelmeta().custom_metadata_map["tenor"])["method"] == method
    assert b"tenor/nn" not in (tmp_path / "model.onnx").read_bytes()


def test_an_adapted_model_is_exported_with_its_adaptation(cli, tmp_path):
    source = tenor.train(make_store(400), label_range=(-4, 6))
    target = make_store(400, seed=1, widths=WIDTHS | {"pose": 4})
    offsets = np.resize([0.6, -0.6], 12)
    target = changed(changed(target, "audio", lambda steps: 5 * steps + 9), "text", lambda steps: 1.2 * steps + offsets)
    adapted, _ = tenor.adapt(source, target)
    correction = adapted.scorer.correction
    assert correction.repairs and correction.smoothing and "pose" in correction.readouts
    adapted.save(tmp_path / "adapted.tenor")
    assert cli("export", "--model", "adapted.tenor", "--out", "adapted.onnx")[0] == 0
    assert_agrees(adapted, tmp_path / "adapted.onnx", target)
    assert "--force" in cli("export", "--out", "adapted.onnx")[2]


def test_what_classes_taught_is_exported(tmp_path):
    source, target = tenor.train(make_store(400), method="hurdle"), make_store(200, seed=1)
    words = np.select([target.labels < -2.5, target.labels > 1.5], ["negative", "positive"], "neutral")
    adapted, _ = tenor.adapt(source, target, labels={"id": target.ids, "label": words.tolist()})
    assert adapted.scorer.refinement.lessons
    adapted.export(tmp_path / "adapted.onnx")
    assert_agrees(adapted, tmp_path / "adapted.onnx", target)


def test_what_cannot_be_exported_or_disagrees_writes_nothing(tmp_path, monkeypatch):
    with pytest.raises(tenor.TenorError, match="These can: experts, hurdle, late-fusion"):
        small_model("mctn").export(tmp_path / "model.onnx")
    monkeypatch.setattr(onnx_export, "TOLERANCE", -1)
    with pytest.raises(tenor.TenorError, match="differ from PyTorch"):
        tenor.train(make_store(widths={"text": 3})).export(tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())
