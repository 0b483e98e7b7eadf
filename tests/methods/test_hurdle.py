import numpy as np
import pytest
import torch
from synthetic import make_store

import tenor
from tenor.data.labels import classes_of
from tenor.data.sequences import Sequences
from tenor.nn import hurdle
from tenor.scoring.calibration import confidence_weights


def test_chances_and_scores_by_hand():
    evidence = torch.tensor([[np.log(3), np.log(4), 0, 0]], dtype=torch.float32)
    # Polar 4 in 5, and then positive 3 in 4. So u = 0.4, and m = 2.125.
    torch.testing.assert_close(hurdle.log_chances(evidence).exp(), torch.tensor([[0.2, 0.2, 0.6]]))
    assert hurdle.expected_score(evidence).item() == pytest.approx(0.4 * (1.5 + 0.625 * 0.16))
    assert hurdle.expected_error(evidence).item() == pytest.approx((0.25 + 0.8 - 0.16) ** 0.5)
    assert hurdle.score(evidence).item() == pytest.approx(0.6 / (0.6 + 0.2))


def test_a_score_rounds_to_zero_just_when_neutral_is_likeliest():
    evidence = 3 * torch.randn(5000, 4, generator=torch.Generator().manual_seed(0))
    evidence = evidence[evidence[:, hurdle.SIDE].abs() > 0.7]
    classes = classes_of(hurdle.score(evidence).numpy(), (-0.5, 0.5))
    assert classes.tolist() == hurdle.log_chances(evidence).argmax(1).tolist()


def test_a_class_is_a_range_and_only_a_graded_label_teaches_strength():
    evidence = torch.tensor([[3.0, 3.0, 0, 0]] * 2, requires_grad=True)
    hurdle.losses(evidence, hurdle.Targets.of(torch.tensor([3.0, 3.0]), torch.tensor([False, True]))).sum().backward()
    of_class, of_grade = evidence.grad[:, hurdle.STRENGTH].tolist()
    assert of_class == 0 > of_grade


def test_a_corpus_without_neutrals_doesnt_teach_that_there_are_none():
    targets = hurdle.Targets.of(torch.tensor([-2.0, 2.0] * 500), torch.zeros(1000, dtype=torch.bool))

    def pull(balance):
        evidence = torch.zeros(1000, 4, requires_grad=True)
        hurdle.losses(evidence, targets.with_priors(torch.zeros(1000, dtype=torch.long), balance)).mean().backward()
        return -evidence.grad[:, hurdle.POLAR].sum().item()

    assert (pull(0), pull(1)) == pytest.approx((0.5, 0), abs=0.01)


def test_a_voice_that_only_says_how_strongly_helps_and_never_turns_the_side():
    store, random = make_store(1500, widths={"text": 4, "audio": 3}, longest=1, noise=2), np.random.default_rng(1)
    labels = np.sign(store.labels) * (random.random(1500) < 0.7)
    words = make_store(widths={"text": 4}, longest=1, noise=1.5, labels=2 * labels).features["text"]
    voices = Sequences.of(abs(label) + 0.7 * random.standard_normal((1, 3)) for label in labels)
    table = store.samples.with_columns(label=labels)
    store = tenor.Store(table, {"text": words, "audio": voices}, store.fingerprints, (-1, 1), True)
    model = tenor.train(store, method="hurdle", task="regression")
    both, alone = (tenor.evaluate(model, store, without=gone).metrics["macro_f1"] for gone in ([], ["audio"]))
    assert both > alone + 0.1
    table = model.predict(store)
    assert (np.sign(table["score"].to_numpy()) == np.sign(table["text_score"].to_numpy())).mean() > 0.95


def test_confidence_weights_recover_known_odds():
    cues = np.column_stack([np.ones(8000), np.repeat([0.0, 1.0], 4000)])
    is_right = np.concatenate([np.arange(4000) < 2000, np.arange(4000) < 3000])
    assert confidence_weights(cues, is_right) == pytest.approx((0, np.log(3)), abs=0.01)


@pytest.mark.parametrize("task", ["regression", "classification"])
@pytest.mark.parametrize("method", ["experts", "hurdle"])
def test_confidence_is_the_chance_that_the_label_is_right(method, task):
    model = tenor.train(make_store(5000, noise=4), method=method, task=task)
    new = make_store(4000, seed=1, noise=4)
    scores = model.scorer.score(new)
    is_right = scores.classes == classes_of(new.labels)
    thirds = np.array_split(np.argsort(scores.confidence), 3)
    assert [scores.confidence[rows].mean() for rows in thirds] == pytest.approx(
        [is_right[rows].mean() for rows in thirds], abs=0.07
    )
    assert is_right[thirds[2]].mean() > is_right[thirds[0]].mean() + 0.25
