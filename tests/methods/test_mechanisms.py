"""Each method's own mechanism, shown working on data whose modalities all carry the label."""

import numpy as np
import pytest
import torch
from synthetic import WIDTHS, make_store, small_model, small_settings

import tenor
from tenor.methods import find_method
from tenor.methods.mmin import Mmin
from tenor.methods.pamd.distillation import distillation_losses, overlap
from tenor.methods.pamd.method import Pamd
from tenor.methods.tate import tags
from tenor.nn.network import Example, Shape
from tenor.nn.trainer import Labelled


def trained(method, task="regression", **settings):
    settings = small_settings(method, **{"epochs": 12, "patience": 12, "learning_rate": 0.01, "width": 16} | settings)
    return tenor.train(make_store(300, noise=0.4), method=method, task=task, settings=settings, device="cpu").scorer


def unseen(scorer, dropout=0.0):
    torch.manual_seed(0)
    store = make_store(100, seed=9, noise=0.4)
    return Labelled(scorer.feed(store), store.labels).example(np.arange(100), dropout)


def test_mctn_translates_better_than_the_mean_and_reads_only_its_source():
    scorer = trained("mctn", translation=1.0)
    network, full = scorer.network, unseen(scorer).full
    errors = network.translation_errors(*network._encodings(full), full)
    assert set(errors) == set(WIDTHS)
    assert max(errors.values()) < 0.4, "standardised features have variance 1, which is the mean's error"
    text_alone = full.keeping(torch.tensor([[True, False, False]]))
    assert network(full).prediction.equal(network(text_alone).prediction)
    without_text = network(full.keeping(torch.tensor([[False, True, True]]))).score
    assert without_text.unique().tolist() == [np.median(make_store(300).split("train").labels)]


def test_mmin_imagines_the_teachers_encoding_better_than_the_mean(monkeypatch):
    teachers, loss = [], Mmin.imagination_loss
    monkeypatch.setattr(
        Mmin, "imagination_loss", lambda self, e, teacher: teachers.append(teacher) or loss(self, e, teacher)
    )
    scorer = trained("mmin", learning_rate=0.003)
    full = unseen(scorer).full
    hidden = teachers[0](full)[:, 0]
    encoded = scorer.network.encoders(full.keeping(torch.tensor([[False, True, True]])))
    imagined = scorer.network.imagine(encoded.flatten(1))[0].view_as(encoded)[:, 0]
    assert (imagined - hidden).square().mean() < 0.7 * hidden.var(0).mean()


def test_tfr_net_rebuilds_erased_steps_better_than_the_mean():
    scorer = trained("tfr-net", reconstruction=0.3)
    example = unseen(scorer, 0.5)
    for name, error in scorer.network.reconstruct(example)[1].items():
        real = example.full.values[name][example.full.masks[name]]
        assert 0 < error < 0.5 * torch.nn.functional.smooth_l1_loss(real, torch.zeros_like(real))


def test_tate_recovers_the_tag():
    scorer = trained("tate", auxiliary=1.0, modality_dropout=0.9)
    batch = unseen(scorer, 0.8).batch
    assert tags(batch.keeping(torch.tensor([[False, True, True]])))[:, :2].unique(dim=0).tolist() == [[0, 1]]
    assert (scorer.network.decode(batch)[2].round() == tags(batch)).all(1).float().mean() > 0.9


def test_smils_inner_step_carries_gradient_to_the_mixer_of_priors():
    scorer = small_model("smil").scorer.clone()
    network, example = scorer.network.eval(), unseen(scorer, 1.0)
    assert network.priors.std(1).min() > 0
    stepped = network.inner_step(example)
    # With every modality present the mixer is not used, so only the inner step links it to this loss.
    outer = torch.func.functional_call(network, stepped, (example.full,)).prediction.square().mean()
    assert torch.autograd.grad(outer, network.mixer[0].weight)[0].abs().max() > 0
    plain = network(example.full).prediction.square().mean()
    assert not torch.autograd.grad(plain, network.mixer[0].weight)[0].any()


def test_pamds_student_is_smaller_than_its_teacher():
    shape = Shape({"text": 768, "audio": 4, "vision": 16}, "classification")
    student, teacher = (find_method(name)(shape, find_method(name).settings_type()) for name in ("pamd", "mult"))
    assert sum(p.numel() for p in student.parameters()) <= 0.77 * sum(p.numel() for p in teacher.parameters())


def test_overlap_is_the_identity_for_equal_lengths_and_shares_time_otherwise():
    torch.testing.assert_close(3 * overlap(torch.tensor([3]), 4, torch.tensor([3]), 3)[0], torch.eye(4, 3))
    shared = overlap(torch.tensor([2]), 2, torch.tensor([3]), 3)[0]
    torch.testing.assert_close(6 * shared, torch.tensor([[2.0, 1, 0], [0, 1, 2]]))


def level_losses(student, teacher, example):
    output, lengths = student.encode(example.batch, ["text", "vision"])
    taught, taught_lengths = (
        teacher(example.full, ["text", "vision"]),
        {m: k.sum(1) for m, k in example.full.masks.items()},
    )
    least = distillation_losses(taught, taught_lengths, taught, taught_lengths, ["text", "vision"], 2.0)
    losses = distillation_losses(output, lengths, taught, taught_lengths, ["text", "vision"], 2.0)
    return {level: losses[level] - least[level] for level in losses}


@pytest.mark.parametrize("level", ["attention", "features", "final"])
def test_each_level_of_distillation_draws_the_student_to_the_teacher(monkeypatch, level):
    teachers, train_teacher = [], Pamd.train_teacher
    monkeypatch.setattr(Pamd, "train_teacher", lambda *args: teachers.append(train_teacher(*args)) or teachers[-1])
    taught = trained("pamd", epochs=4, levels=level, distillation=10, prototypes=0)
    alone = trained("pamd", epochs=4, distillation=0, prototypes=0)
    assert len(teachers) == 1
    gaps = [level_losses(scorer.network, teachers[0], unseen(scorer))[level].mean() for scorer in (taught, alone)]
    assert gaps[0] < 0.7 * gaps[1]


def test_distillation_ignores_padding_and_samples_that_are_really_incomplete():
    student, teacher = small_model("pamd").scorer, small_model("mult").scorer.network.eval()
    example = unseen(student, 0.7)
    rows = torch.tensor([3])
    single = Example(example.batch.select(rows), example.full.select(rows), example.target[rows])
    together = level_losses(student.network, teacher, example)
    for level, loss in level_losses(student.network, teacher, single).items():
        torch.testing.assert_close(loss, together[level][rows], atol=1e-4, rtol=1e-3)
    lacking = example.full.keeping(torch.tensor([[True, False, True]]))
    incomplete = Example(lacking, lacking, example.target)
    torch.testing.assert_close(*(student.network.student_loss(incomplete, guide, 0) for guide in (teacher, None)))


def test_pamds_saved_prototypes_classify_on_their_own_and_take_part_in_prediction():
    scorer = trained("pamd", "classification", epochs=6, distillation=0, prototypes=1.0)
    network, example = scorer.network, unseen(scorer, 0.5)
    output = network(example.batch)
    nearest = torch.cdist(output.embedding, network.prototypes).argmin(1)
    assert (nearest == example.target.sign() + 1).float().mean() > 0.8
    network.prototypes.copy_(network.prototypes.flip(0))
    assert not torch.allclose(network(example.batch).prediction, output.prediction, atol=0.1)


@pytest.mark.parametrize("settings", [{"origins": "audio"}, {"origins": "audio, text"}, {"cross_modal": "false"}])
def test_pamds_ablations_each_change_the_model(settings):
    store = make_store(absent=0.1)
    model = tenor.train(store, method="pamd", settings=small_settings("pamd", **settings), device="cpu")
    assert not model.predict(store).equals(small_model("pamd").predict(store))
