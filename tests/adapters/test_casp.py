import math

import numpy as np
import pytest
import torch
from synthetic import make_store, small_model

import tenor
from tenor.adapters.casp import CaspSettings, most_stable, pseudo_labels, reduced_view, stability
from tenor.adapters.group_contrast import group_contrastive_loss
from tenor.nn.losses import contrastive_loss

TABLE_2 = np.array(
    [
        [-2.38, +0.83, +2.12, -1.21, +1.98, +1.68],
        [-2.39, +0.32, +1.17, -1.21, +1.99, +1.74],
        [-2.40, -0.17, +0.85, -1.22, +1.95, +1.20],
        [-2.41, +0.08, +1.25, -1.23, +2.11, +1.27],
        [-2.41, +1.02, -0.01, -1.23, +2.12, +1.01],
        [-2.42, +1.14, +0.18, -1.23, +2.11, +0.84],
    ]
)


def test_table_2():
    stabilities = stability(TABLE_2)
    rounded = [round(value, places) for value, places in zip(stabilities, [3, 2, 2, 3, 2, 2], strict=True)]
    assert rounded == [0.008, 0.46, 0.62, 0.004, 0.05, 0.22]
    chosen = sorted(most_stable(stabilities, threshold=100 * 4 / 6, at_least=1))
    assert chosen == [0, 3]
    assert pseudo_labels(TABLE_2)[chosen].round(2).tolist() == [-2.40, -1.22]


def test_the_most_stable_five_percent_are_kept_but_at_least_a_batch():
    falling = np.arange(1000.0)[::-1]
    assert sorted(most_stable(falling, 95, 24)) == list(range(950, 1000))
    assert len(most_stable(falling[:100], 95, 24)) == 24


def similarity(u, v, temperature):
    return math.exp(float(u @ v / (u.norm() * v.norm())) / temperature)


@pytest.mark.parametrize("all_views", [False, True])
def test_equations_4_and_5_against_a_naive_loop(all_views):
    original, dropped = torch.randn(2, 7, 5, generator=torch.Generator().manual_seed(0))
    total = 0.0
    for anchors, partners in ((original, dropped), (dropped, original)):
        for i in range(7):
            rivals = [anchors[k] for k in range(7) if k != i] + (list(partners) if all_views else [])
            denominator = sum(similarity(anchors[i], rival, 0.5) for rival in rivals)
            total -= math.log(similarity(anchors[i], partners[i], 0.5) / denominator)
    assert contrastive_loss(original, dropped, 0.5, all_views).item() == pytest.approx(total / 14, rel=1e-5)


def test_group_contrast_against_a_naive_loop():
    low, high = torch.randn(2, 3, 4, generator=torch.Generator().manual_seed(0))
    terms = [
        -math.log(similarity(own[i], own[j], 0.1) / sum(similarity(own[i], rival, 0.1) for rival in other))
        for own, other in ((low, high), (high, low))
        for i in range(3)
        for j in range(3)
        if i != j
    ]
    assert group_contrastive_loss(low, high, 0.1).item() == pytest.approx(np.mean(terms), rel=1e-4)


def batch_of(store):
    return small_model("late-fusion").scorer.feed(store)[np.arange(len(store))]


@pytest.mark.parametrize(("dropped", "left"), [(1, 2), (2, 1), (5, 1)])
def test_the_reduced_view_drops_n_modalities_and_never_all(dropped, left):
    presence = reduced_view(batch_of(make_store(200)), CaspSettings(dropped=dropped)).presence
    assert (presence.sum(1) == left).all()
    assert (~presence).any(0).all(), "each modality gets its turn"


def test_a_lone_modality_loses_steps_instead():
    batch = batch_of(make_store(200, longest=20).only(["text"]))
    reduced = reduced_view(batch, CaspSettings())
    assert reduced.presence[:, 0].all()
    assert reduced.masks["text"].sum() / batch.masks["text"].sum() == pytest.approx(0.7, abs=0.05)


@pytest.mark.parametrize("method", ["late-fusion", "early-fusion"])
def test_sharing_work_between_views_equals_two_passes(method):
    network, batch = small_model(method).scorer.network.eval(), batch_of(make_store(40, absent=0.4))
    reduced = reduced_view(batch, CaspSettings())
    expected = (network(batch).embedding, network(reduced).embedding)
    torch.testing.assert_close(network.embed_views(batch, reduced), expected)


def adapted_weights(**settings):
    source = small_model("late-fusion")
    model, report = tenor.adapt(source, make_store(60, seed=1), method="casp", settings={"epochs": 3} | settings)
    pairs = zip(source.scorer.network.parameters(), model.scorer.network.parameters(), strict=True)
    return {old: new for old, new in pairs if not torch.equal(old, new)}, report


def test_stage_one_alone_moves_only_the_normalisation_layers():
    moved, _ = adapted_weights(self_training=False)
    assert moved
    assert set(moved) <= set(small_model("late-fusion").scorer.network.parameters_with_role("norm"))


def test_stage_two_alone_starts_from_the_source():
    moved, report = adapted_weights(contrastive=False, self_training_rate=1e-6, threshold=50)
    assert 0 < max((old - new).abs().max() for old, new in moved.items()) < 1e-4
    assert report.details["selected"].sum() == 30
    assert report.details["stability"].max() > 0, "stage one still supplies the checkpoints"


def test_the_interval_must_fit_in_the_epochs():
    with pytest.raises(tenor.TenorError, match=r"interval \(4\) can't exceed epochs \(3\)"):
        adapted_weights(interval=4)
