"""PAMD's teacher is built from the chosen branches."""

import numpy as np
import pytest
import torch
from synthetic import CPU, make_store, small_settings

from tenor.methods.pamd.method import Pamd
from tenor.nn.optimisation import Run
from tenor.training.fit_scorer import fit_scorer


@pytest.fixture
def teacher_of(monkeypatch):
    teachers, train_teacher = [], Pamd.train_teacher
    monkeypatch.setattr(Pamd, "train_teacher", lambda *args: teachers.append(train_teacher(*args)) or teachers[-1])

    def train(origins, folder=None):
        settings = small_settings("pamd", epochs=1, origins=origins)
        scorer = fit_scorer(make_store(60), "pamd", "regression", settings, Run(0, folder), CPU)
        return teachers[-1], scorer.feed(make_store(9, seed=1))[np.arange(9)]

    return train


@pytest.mark.parametrize(
    ("origins", "branches"),
    [("audio", ["audio"]), ("vision,audio,audio", ["audio", "vision"]), ("", ["text", "vision"])],
)
def test_the_teacher_has_only_the_chosen_branches_and_each_reads_every_modality(teacher_of, origins, branches):
    teacher, batch = teacher_of(origins)
    output = teacher(batch, branches)
    assert list(output.modality_embeddings) == branches
    assert set(output.traces) == {(query, source) for query in branches for source in batch.values if source != query}
    # The final layer sees these branches and nothing else.
    torch.testing.assert_close(teacher.head(torch.cat(list(output.modality_embeddings.values()), 1)), output.prediction)
    for modality in torch.eye(3, dtype=torch.bool):
        assert not torch.allclose(teacher(batch.zeroing(modality[None])).prediction, output.prediction)


def test_a_teacher_never_resumes_from_that_of_other_branches(teacher_of, tmp_path):
    teacher_of("audio", tmp_path)
    torch.testing.assert_close(teacher_of("vision", tmp_path)[0].state_dict(), teacher_of("vision")[0].state_dict())
