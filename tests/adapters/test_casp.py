import math

import numpy as np
import pytest
import torch
from synthetic import make_store, small_model

import tenor
from tenor.adapters import casp
from tenor.adapters.casp import CaspSettings, consistency_loss, most_stable, pseudo_labels, reduced_view, stability
from tenor.adapters.group_contrast import group_contrastive_loss
from tenor.data.batch import Batch
from tenor.methods import METHODS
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


def zeroed_modalities(batch):
    """(samples, modalities)"""
    return batch.presence & torch.stack([~values.flatten(1).any(1) for values in batch.values.values()], 1)


@pytest.mark.parametrize(("dropped", "zeroed"), [(1, 1), (2, 2), (5, 2)])
def test_the_reduced_view_has_zeros_for_n_modalities_and_never_all(dropped, zeroed):
    batch = batch_of(make_store(200))
    reduced = reduced_view(batch, CaspSettings(dropped=dropped))
    marks = zeroed_modalities(reduced)
    assert (marks.sum(1) == zeroed).all()
    assert marks.any(0).all(), "each modality gets its turn"
    for column, name in enumerate(batch.values):
        assert torch.equal(reduced.masks[name], batch.masks[name]), "zeros are encoded, so their steps stay"
        assert torch.equal(reduced.values[name][~marks[:, column]], batch.values[name][~marks[:, column]])


def test_a_whole_batch_can_lose_the_same_modality():
    torch.manual_seed(0)
    batch, settings = batch_of(make_store(30)), CaspSettings(drop_per_sample=False)
    draws = torch.stack([zeroed_modalities(reduced_view(batch, settings)) for _ in range(30)])
    assert (draws == draws[:, :1]).all()
    assert (draws.sum(2) == 1).all()
    assert draws[:, 0].any(0).all(), "each modality gets its turn"


@pytest.mark.parametrize("drop_per_sample", [True, False])
def test_a_sample_is_never_left_with_zeros_alone(drop_per_sample):
    batch = batch_of(make_store(200, absent=0.4))
    reduced = reduced_view(batch, CaspSettings(dropped=2, drop_per_sample=drop_per_sample))
    assert torch.equal((reduced.presence & ~zeroed_modalities(reduced)).sum(1), batch.presence.any(1).long())


def test_a_lone_modality_loses_steps_instead():
    batch = batch_of(make_store(200, longest=20).only(["text"]))
    reduced = reduced_view(batch, CaspSettings())
    assert reduced.presence[:, 0].all()
    assert reduced.masks["text"].sum() / batch.masks["text"].sum() == pytest.approx(0.7, abs=0.05)


@pytest.mark.parametrize("method", METHODS)
def test_the_loss_and_its_gradients_equal_those_of_two_naive_passes(method):
    scorer, store = small_model(method).scorer.clone(), make_store(12)
    network, batch = scorer.network.eval(), scorer.feed(store)[np.arange(12)]
    torch.manual_seed(0)
    marks = zeroed_modalities(reduced_view(batch, CaspSettings()))
    values = {name: steps.clone() for name, steps in batch.values.items()}
    for sample, column in marks.nonzero():
        values[list(values)[column]][sample] = 0
    naive = contrastive_loss(network(batch).embedding, network(Batch(values, batch.masks)).embedding, 0.5)
    torch.manual_seed(0)
    loss = consistency_loss(scorer, batch, CaspSettings())
    torch.testing.assert_close(loss, naive)
    trained = [parameter for parameter in network.parameters() if parameter.requires_grad]
    gradients = [torch.autograd.grad(one, trained, materialize_grads=True) for one in (loss, naive)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)


def test_late_fusion_encodes_the_zeros_and_each_view_draws_its_own_dropout():
    network, batch = small_model("late-fusion").scorer.clone().network, batch_of(make_store(20))
    without_text = batch.zeroing(torch.tensor([[True, False, False]]))
    original, dropped = (view.unflatten(1, (3, -1)) for view in network.eval().embed_views(batch, without_text))
    assert dropped[:, 0].norm(dim=1).min() > 1
    torch.testing.assert_close(dropped[:, 1:], original[:, 1:])
    assert not torch.allclose(*network.train().embed_views(batch, batch), atol=0.01)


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


def test_the_least_stable_samples_can_be_kept_instead():
    most, least = (adapted_weights(least_stable=flag)[1].details for flag in (False, True))
    assert np.array_equal(most["stability"], least["stability"])
    assert most["stability"][most["selected"]].max() <= most["stability"][~most["selected"]].min()
    assert least["stability"][least["selected"]].min() >= least["stability"][~least["selected"]].max()


def test_the_released_codes_layers_can_be_the_only_ones_trained():
    network = small_model("late-fusion").scorer.network
    norms = set(network.parameters_with_role("norm"))
    assert set(adapted_weights(self_training_layers="norm")[0]) == norms
    moved, _ = adapted_weights(self_training=False, final_norm=False)
    assert set(moved) == norms - set(network.encoders.norm.parameters())


def test_without_shuffling_every_epoch_meets_the_rows_in_order(monkeypatch):
    seen = []
    monkeypatch.setattr(casp, "consistency_loss", lambda _, batch, __: seen.append(batch) or torch.zeros(()))
    adapted_weights(self_training=False, shuffle=False)
    lengths = torch.cat([batch.masks["text"].sum(1) for batch in seen])
    assert lengths.tolist() == 3 * make_store(60, seed=1).features["text"].lengths.tolist()


def test_pseudo_labels_come_from_the_models_of_every_mth_epoch():
    source, target = small_model("late-fusion"), make_store(60, seed=1)
    stopped = [
        tenor.adapt(source, target, method="casp", settings={"epochs": epochs, "self_training": False})[0]
        for epochs in (2, 4)
    ]
    snapshots = np.stack([model.scorer.outputs(target)["score"] for model in (source, *stopped)])
    details = adapted_weights(epochs=5, interval=2)[1].details
    assert details["pseudo_label"] == pytest.approx(snapshots.mean(0), abs=1e-5)
    assert details["stability"] == pytest.approx(stability(snapshots), abs=1e-5)


def test_the_interval_must_fit_in_the_epochs():
    with pytest.raises(tenor.TenorError, match=r"interval \(4\) can't exceed epochs \(3\)"):
        adapted_weights(interval=4)
