"""The usual baselines' mechanisms, on values that can be worked by hand."""

import copy
import math

import numpy as np
import polars as pl
import pytest
import torch
from synthetic import make_store, small_model, small_settings
from torch import nn

import tenor
from tenor.methods import lnln, mfn, misa, mmim, self_mm
from tenor.methods.lmf import LowRankFusion
from tenor.methods.tfn import Tfn, TfnSettings, tensor_fusion
from tenor.nn.network import Shape
from tenor.nn.recurrent import LastState
from tenor.nn.trainer import Labelled
from tenor.system.errors import TenorError

BASELINES = ["tfn", "lmf", "mfn", "misa", "self-mm", "mmim", "almt", "lnln"]


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def network_and_data(method, samples=8):
    scorer, store = small_model(method).scorer, make_store(samples, seed=1)
    return copy.deepcopy(scorer.network).eval(), Labelled(scorer.feed(store), store.labels)


def test_tfn_fuses_every_product_of_the_vectors():
    fused = tensor_fusion(torch.tensor([[value]]) for value in (2.0, 3.0, 5.0))
    assert sorted(fused[0].tolist()) == [1, 2, 3, 5, 6, 10, 15, 30]


def test_tfn_has_the_authors_tensor_and_more_modalities_dont_enlarge_it():
    def entries(names):
        with torch.device("meta"):
            return Tfn(Shape(dict.fromkeys(names, 4), "regression"), TfnSettings()).fusion.in_features

    assert entries(["text", "audio", "vision"]) == 33 * 33 * 129
    assert 100_000 < entries(["text", "audio", "vision", "image", "eeg"]) <= 150_000
    with pytest.raises(TenorError, match="18 modalities"):
        entries(map(str, range(18)))


def test_lmf_is_tfns_tensor_contracted_with_the_factors_outer_products():
    fusion, vectors = LowRankFusion([2, 3, 4], rank=3, outputs=3), [torch.randn(5, n) for n in (2, 3, 4)]
    nn.init.normal_(fusion.bias)
    whole = torch.einsum("r,rao,rbo,rco->abco", fusion.weights[0], *fusion.factors).flatten(0, 2)
    torch.testing.assert_close(fusion(vectors), fusion.bias + tensor_fusion(vectors) @ whole)


def test_the_last_state_is_each_samples_own_in_any_bucket():
    encoder, lengths = LastState(3, 4, 2), torch.tensor([2, 400, 1, 7, 3])
    values, mask = torch.randn(5, 400, 3), torch.arange(400) < lengths[:, None]
    alone = [encoder.out(encoder.lstm(steps[:n])[1][0][0]) for steps, n in zip(values, lengths, strict=True)]
    torch.testing.assert_close(encoder(values, mask), torch.stack(alone))


def test_mfns_memory_halves_its_distance_to_a_constant_proposal_at_each_step():
    memory = mfn.Memory(6, mfn.MfnSettings(width=2)).eval()
    for parameter in memory.parameters():
        nn.init.zeros_(parameter)
    nn.init.constant_(memory.proposal[-1].bias, math.atanh(0.8))
    # Three samples, of four steps, two and one.
    after = memory(torch.randn(7, 6), [3, 2, 1, 1])
    torch.testing.assert_close(after[:, 0], 0.8 * torch.tensor([15 / 16, 3 / 4, 1 / 2]))


def test_mfns_cells_are_an_lstms():
    cells, lstm, steps = mfn.Cells(3, 4), nn.LSTM(3, 4), torch.randn(5, 3)
    lstm.weight_ih_l0, lstm.bias_ih_l0, lstm.weight_hh_l0 = cells.read.weight, cells.read.bias, cells.recur.weight
    nn.init.zeros_(lstm.bias_hh_l0)
    hidden, changes = cells(steps, [1] * 5)
    torch.testing.assert_close(hidden, lstm(steps)[1][0])
    torch.testing.assert_close(changes[-1], torch.cat([lstm(steps[:4])[1][1][0], lstm(steps)[1][1][0]]))


@pytest.mark.parametrize(
    ("count", "expected"), [(3, [3, 6, 12]), (2, [4, 10]), (1, [7]), (6, [3, 3, 6, 6, 12, 12])], ids=str
)
def test_mfn_averages_each_stretch_of_time(count, expected):
    values, mask = torch.tensor([3.0, 99, 6, 12]), torch.tensor([[True, False, True, True]])
    assert (mfn.stretches(mask, torch.tensor([count]))[0] @ values).tolist() == pytest.approx(expected)


def test_misas_similarity_of_a_shifted_batch_is_the_shifts_length():
    batch = torch.rand(16, 2)
    assert misa.similarity_loss(batch, batch + torch.tensor([3.0, 4.0])) == pytest.approx(5, abs=1e-4)
    # Equal means, and second and fourth moments of 1 against 4 and 16.
    pair = torch.tensor([[-1.0], [1.0]])
    assert misa.similarity_loss(pair, 2 * pair) == 3 + 15


def test_misas_difference_is_zero_for_parts_that_vary_apart():
    first, second = torch.tensor([[1.0, 1, -1, -1], [1, -1, 1, -1]])[..., None]
    assert misa.difference_loss(first + 7, second) == 0
    assert misa.difference_loss(first + 7, 3 * first) == pytest.approx(4**2, rel=1e-4)


def test_self_mms_next_label():
    one = torch.ones(1)
    assert self_mm.next_label(one, one, own=2 * one, fused=one, epoch=2).item() == pytest.approx(5 / 3)


def test_self_mms_leaning_compares_the_distances_to_the_two_centres():
    bank = self_mm.Bank(torch.tensor([-1.0, 2, 1, 0]), 1)
    bank.store(torch.tensor([1, 2, 3]), torch.tensor([[3.0], [5], [70]]))
    assert bank.leaning(torch.tensor([[3.0]])).isnan()
    bank.store(torch.tensor([0]), torch.tensor([[0.0]]))
    assert bank.leaning(torch.tensor([[3.0], [2], [0]])).tolist() == [2, 0, -1]


@pytest.mark.parametrize("one_sided", [False, True])
def test_self_mms_labels_move_from_the_second_epoch_and_only_with_both_sides(one_sided):
    network, data = network_and_data("self-mm")
    labels = np.abs(data.targets) if one_sided else data.targets
    example = self_mm.NumberedRows(data.feed, labels).example(np.arange(8))
    generator, moved = self_mm.LabelGenerator(network, example.target), []
    for _ in range(3):
        generator.next_epoch()
        network.zero_grad()
        generator.loss(example).backward()
        moved.append(not generator.banks["audio"].labels.equal(example.target))
    assert moved == [False, not one_sided, not one_sided]
    assert network.heads["audio"].out[-1].bias.grad.any() != one_sided


def test_mmims_matching_of_identical_samples_is_chance():
    network, data = network_and_data("mmim")
    batch = data.feed[np.zeros(5, int)]
    assert network.matching(network(batch), batch).item() == pytest.approx(3 * math.log(5), abs=1e-5)


def test_mmims_entropy_sums_both_sides_and_survives_a_singular_one():
    points, labels = torch.tensor([[-2.0], [2], [0], [6], [50]]), torch.tensor([1.0, 2, -1, -1, 0])
    assert mmim.entropy(points, labels) == pytest.approx((math.log(4) + math.log(9)) / 4, abs=1e-4)
    assert mmim.entropy(torch.ones(5, 4), labels).isfinite()


def test_mmims_first_pass_trains_only_the_predictors():
    network, data = network_and_data("mmim", 64)
    bound, example = mmim.InformationBound(network, data), data.example(np.arange(64))
    weights, vectors = copy.deepcopy(network.state_dict()), network.vectors(example.batch)
    before = bound.likelihood(vectors, example.batch)
    bound.loss(example)
    assert bound.likelihood(vectors, example.batch) > before
    torch.testing.assert_close(network.state_dict(), weights, rtol=0, atol=0)


def test_almt_hears_the_other_modalities_only_through_the_hyper_layers_values():
    network, data = network_and_data("almt")
    batch = data.feed[np.arange(8)]
    text_alone = batch.keeping(torch.tensor([[True, False, False]]))
    assert not torch.allclose(network(batch).prediction, network(text_alone).prediction)
    for layer in network.fusion.layers:
        for _, pairs in layer.key_values.items():
            nn.init.zeros_(pairs.weight.chunk(2)[1])
    torch.testing.assert_close(network(batch).prediction, network(text_alone).prediction)


def test_lnlns_proxy_counts_only_as_far_as_the_text_is_incomplete():
    network, data = network_and_data("lnln")
    tokens = network.tokens(data.feed[np.arange(8)])
    proxies, completeness = torch.randn(2, *tokens["text"].shape), torch.tensor([1.0, 0.5]).repeat(4)
    first, second = (network.output(tokens, proxy, completeness).score for proxy in proxies)
    assert (first == second).tolist() == [True, False] * 4


def test_lnln_reverses_a_gradient_and_not_the_value():
    values = torch.tensor([2.0, -3.0], requires_grad=True)
    reversed_ = lnln.reversed_gradient(values)
    reversed_.sum().backward()
    assert (reversed_.tolist(), values.grad.tolist()) == ([2, -3], [-1, -1])


def test_lnln_damages_half_of_the_samples_at_the_rates_that_it_reports():
    store = make_store(400, longest=200)
    example = Labelled(small_model("lnln").scorer.feed(store), store.labels).example(np.arange(400))
    damaged, rates = lnln.damage(example, intact=0.5)
    lost = 1 - damaged.masks["audio"].sum(1) / example.batch.masks["audio"].sum(1)
    assert (rates["audio"] == 0).float().mean() == pytest.approx(0.5, abs=0.08)
    assert (lost - rates["audio"]).abs().mean() < 0.04


def test_lnln_erases_words_before_the_encoder(tiny_encoder, monkeypatch):
    examples, loss = [], lnln.Lnln.loss
    monkeypatch.setattr(lnln.Lnln, "loss", lambda self, example: examples.append(example) or loss(self, example))
    texts = [f"{word} " * count for word in ("good", "bad") for count in range(5, 25)] + [None]
    table = pl.DataFrame({"text": texts, "label": ["positive"] * 20 + ["negative"] * 21})
    tenor.train(table, method="lnln", text_encoder=tiny_encoder, settings=small_settings("lnln", epochs=1))
    example = examples[0]
    assert example.lost.masks["text"].equal(example.batch.masks["text"])
    moved = (example.lost.values["text"] - example.batch.values["text"]).norm(dim=2).sum(1)
    assert np.corrcoef(moved / example.batch.masks["text"].sum(1), example.rates)[0, 1] > 0.7


@pytest.mark.parametrize("method", BASELINES)
@pytest.mark.parametrize("adapter", ["casp", "norm", "rf"])
def test_the_papers_adapters_find_something_to_train(method, adapter):
    source, target = small_model(method), make_store(24, seed=7, absent=0.15)
    settings = {"epochs": 2, "interval": 1, "self_training_epochs": 1} if adapter == "casp" else {"epochs": 1}
    adapted, _ = tenor.adapt(source, target, method=adapter, settings=settings)
    before, after = (model.predict(target)["score"] for model in (source, adapted))
    assert after.is_finite().all()
    assert not after.equals(before)


@pytest.mark.parametrize("method", BASELINES)
def test_each_trains_on_a_tuned_encoder(method, tiny_encoder):
    table = pl.DataFrame({"text": ["good a", "bad b c"] * 6, "label": ["positive", "negative"] * 6})
    settings = small_settings(method, epochs=1) | {"tune.epochs": 1}
    model = tenor.train(table, method=method, tune_text=tiny_encoder, settings=settings)
    assert model.scorer.fingerprints["text"].is_tuned
    assert model.predict(["good", "bad"])["score"].n_unique() == 2
