import numpy as np
import pytest
import torch
from synthetic import changed, make_store

import tenor
from tenor.data.fingerprint import Fingerprint
from tenor.data.store import concatenate
from tenor.methods.experts.method import Fusion


def test_fusion_by_precision_counts_the_prior_once():
    fusion = Fusion(2, 1)
    fusion.gate.data = torch.tensor([50.0, 0.0])
    opinions = torch.tensor([[2.0, 0, 0.5], [-1.0, 0, 0.5**0.5]]).expand(3, 2, 3)
    score, expected_error = fusion(opinions, torch.tensor([[True, True], [True, False], [False, False]]))
    # Precisions are 4 and 2, the prior's is 1: together 4 + 2 - 1 = 5, and (4 × 2 - 2 × 1) / 5 = 1.2.
    torch.testing.assert_close(score[:, 0], 3 * torch.tanh(torch.tensor([1.2, 2.0, 0.0]) / 3))
    torch.testing.assert_close(expected_error, torch.tensor([5.0, 4.0, 1.0]).rsqrt())


def test_a_useless_modality_does_no_harm():
    random = np.random.default_rng(0)
    store = changed(make_store(800, noise=3), "audio", lambda steps: random.standard_normal((1, 200)))
    with_noise, without = (
        tenor.evaluate(tenor.train(part), part).metrics["mae"] for part in (store, store.without("audio"))
    )
    assert with_noise < 1.02 * without


def test_experts_trained_on_corpora_that_share_no_samples_still_add_up():
    apart = [make_store(400, seed=seed, noise=2).only([name]) for seed, name in enumerate(["text", "vision"])]
    model, paired = tenor.train(concatenate(apart)), make_store(600, seed=5, noise=2).without("audio")
    both, *alone = (
        tenor.evaluate(model, paired, split="all", without=w).metrics["mae"] for w in ([], ["text"], ["vision"])
    )
    assert both < min(alone)


def test_each_modalitys_score_is_what_it_says_alone():
    store = make_store(200, absent=0.2)
    model = tenor.train(store)
    assert model.predict(store)["audio_score"].equals(model.predict(store, without=["text", "vision"])["score"])


@pytest.mark.parametrize("without", [[], ["text"], ["text", "vision"]])
def test_intervals_cover_nine_in_ten_for_each_pattern(without):
    labels = np.random.default_rng(0).uniform(-3, 3, 4000)
    store = make_store(labels=labels, noise=3)
    assert tenor.evaluate(tenor.train(store), store, without=without).metrics["coverage"] == pytest.approx(
        0.9, abs=0.035
    )


def test_the_model_holds_no_training_sample():
    store = make_store(300, longest=1)
    scorer = tenor.train(store).scorer
    samples = torch.from_numpy(scorer.scalings["text"](store.features["text"].values))
    assert torch.cdist(scorer.network.experts["text"].centres, samples).min() > 0.5


@pytest.mark.parametrize(("groups", "least", "most"), [(3, 0.0, 0.15), (400, 0.6, 1.1)])
def test_after_tuning_a_few_validation_groups_cant_move_every_score(groups, least, most):
    store = make_store(labels=np.random.default_rng(0).uniform(-1.5, 1.5, 2000), widths={"text": 12})
    is_valid, rows = store.in_split("valid"), np.arange(2000)
    group = np.where(is_valid, rows // 5 % groups, rows + 2000).astype(str)
    tuned = {"text": Fingerprint("arrays", options={"tuning": "digest"})}
    leaning = tenor.Store(
        store.samples.with_columns(label=store.labels + is_valid, group=group), store.features, tuned, (-3.0, 3.0)
    )
    scores = tenor.train(leaning).predict(leaning)["score"].to_numpy()
    assert least < abs((scores - store.labels).mean()) < most
