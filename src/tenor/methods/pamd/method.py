"""PAMD: a small student that takes any subset of modalities, taught by a frozen MulT and helped by prototypes."""

from typing import Annotated, Any, Literal

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import BeforeValidator
from torch import Tensor, nn

from tenor.data.batch import Batch
from tenor.data.labels import LIMIT
from tenor.methods.base import Method
from tenor.methods.mult import Branches, Mult, MultSettings
from tenor.methods.pamd.distillation import distillation_losses
from tenor.nn.heads import ResidualHead
from tenor.nn.losses import class_targets, task_loss
from tenor.nn.masked import masked_mean, mean_where
from tenor.nn.network import Example, Output, Role, Shape
from tenor.nn.optimisation import seeded
from tenor.nn.packing import pack
from tenor.nn.per_modality import PerModality
from tenor.nn.trainer import Labelled, Trainer
from tenor.settings import Chance, Count, Depth, Positive, Share, Size, Weight
from tenor.system.errors import TenorError

_SCORE_BINS = torch.tensor([-1.8, -0.6, 0.6, 1.8])
_SAVED_SUPPORT = 128


def _split_commas(value: Any) -> Any:
    return [part.strip() for part in value.split(",") if part.strip()] if isinstance(value, str) else value


class PamdSettings(MultSettings):
    layers: Depth = 3
    teacher_layers: Depth = 5
    modality_dropout: Chance = 0.5
    stand_in_steps: Size = 2
    cross_modal: bool = True  # false is Table IV's "w/o a"
    # The teacher's branches (Table III). Empty means vision and text, or every branch where the data has neither.
    origins: Annotated[tuple[str, ...], BeforeValidator(_split_commas)] = ()
    # Figure 4: attention maps, post-attention features, the final layer.
    levels: Annotated[tuple[Literal["attention", "features", "final"], ...], BeforeValidator(_split_commas)] = (
        "attention", "features", "final",
    )  # fmt: skip
    temperature: Positive = 2.0
    distillation: Weight = 0.1  # γ1; zero is "w/o t"
    prototypes: Weight = 1.0  # γ2; zero is "w/o p"
    support: Count = 4  # K, per class
    prototype_share: Share = 0.3  # their say in the prediction


class StandIn(nn.Module):
    """A few steps in place of a missing modality, built from the modalities that are there."""

    def __init__(self, summary_width: int, width: int, steps: int) -> None:
        super().__init__()
        self.steps = steps
        self.imagine = nn.Sequential(
            nn.Linear(summary_width, 2 * width), nn.ReLU(), nn.Linear(2 * width, steps * width)
        )

    def forward(self, real: Tensor, mask: Tensor, summary: Tensor) -> tuple[Tensor, Tensor]:
        absent = ~mask.any(1, keepdim=True)
        imagined = self.imagine(summary).unflatten(1, (self.steps, -1))
        return torch.cat([real, imagined], 1), torch.cat([mask, absent.expand(-1, self.steps)], 1)


class Pamd(Method[PamdSettings]):
    settings_type = PamdSettings
    exportable = True
    prototypes: Tensor  # (classes, width), equation 11
    prototype_scores: Tensor  # (classes,) each class's mean label; NaN for a class that training lacked

    def __init__(self, shape: Shape, settings: PamdSettings) -> None:
        super().__init__(shape, settings)
        if unknown := set(settings.origins) - set(self.modalities):
            raise TenorError(
                f"origins names {', '.join(unknown)}, but the modalities are {', '.join(self.modalities)}."
            )
        chosen = settings.origins or ("vision", "text")
        self.origins = [name for name in self.modalities if name in chosen] or self.modalities
        self.embeddings = settings.embeddings(shape)
        summary = (settings.width + 1) * len(self.modalities)
        self.stand_ins = PerModality(
            {m: StandIn(summary, settings.width, settings.stand_in_steps) for m in shape.widths}
        )
        self.branches = Branches(self.modalities, self.modalities, settings, settings.cross_modal)
        fused = self.branches.width * len(self.modalities)
        self.head = ResidualHead(fused, shape.outputs, settings.dropout)
        classes = 3 if shape.task == "classification" else len(_SCORE_BINS) + 1
        self.register_buffer("prototypes", torch.zeros(classes, fused))
        self.register_buffer("prototype_scores", torch.linspace(-LIMIT, LIMIT, classes))

    def parameters_with_role(self, role: Role) -> list[nn.Parameter]:
        return self.branches.streams.last_projections() if role == "fusion" else super().parameters_with_role(role)

    def encode(self, batch: Batch, trace: list[str]) -> tuple[Output, dict[str, Tensor]]:
        """The output before prototypes, and each modality's number of steps, stand-ins included."""
        real = {
            name: embedding.padded(batch.values[name], batch.masks[name]) for name, embedding in self.embeddings.items()
        }
        summary = torch.cat([*(masked_mean(real[name], batch.masks[name]) for name in real), batch.presence], 1)
        filled = {name: self.stand_ins[name](real[name], batch.masks[name], summary) for name in real}
        layouts = pack([mask for _, mask in filled.values()], dense=bool(trace))
        tokens = {
            name: self.embeddings[name].place(steps[mask], layout)
            for (name, (steps, mask)), layout in zip(filled.items(), layouts, strict=True)
        }
        branches, traces = self.branches(tokens, trace)
        fused = torch.cat(list(branches.values()), 1)
        lengths = {name: mask.sum(1) for name, (_, mask) in filled.items()}
        return Output(self.head(fused), fused, branches, traces=traces), lengths

    def closeness(self, embedding: Tensor, prototypes: Tensor) -> Tensor:
        """Equation 12's logits: negative Euclidean distances."""
        distances = (embedding[:, None] - prototypes).square().sum(2).add(1e-8).sqrt()
        return (-distances).masked_fill(self.prototype_scores.isnan(), -1e4)

    def _with_prototypes(self, prediction: Tensor, closeness: Tensor) -> Tensor:
        share = self.settings.prototype_share
        if self.shape.task == "classification":
            return (1 - share) * prediction + share * closeness.log_softmax(1).clamp(min=-20)
        return (1 - share) * prediction + share * closeness.softmax(1) @ self.prototype_scores.nan_to_num()[:, None]

    def forward(self, batch: Batch) -> Output:
        output, _ = self.encode(batch, [])
        if not self.settings.prototypes:
            return output
        prediction = self._with_prototypes(output.prediction, self.closeness(output.embedding, self.prototypes))
        return Output(prediction, output.embedding, output.modality_embeddings)

    def _classes(self, target: Tensor) -> Tensor:
        if self.shape.task == "classification":
            return class_targets(target)
        return torch.bucketize(target, _SCORE_BINS.to(target))

    def _class_means(self, values: Tensor, classes: Tensor) -> Tensor:
        members = F.one_hot(classes, len(self.prototypes)).T.to(values.dtype)
        return members @ values / members.sum(1, keepdim=True).clamp(min=1)

    def student_loss(self, example: Example, teacher: Mult | None, support: int) -> Tensor:
        """Equation 13. The batch's last `support` samples are this step's support set, and the rest its queries."""
        settings = self.settings
        traced = self.origins if teacher is not None and set(settings.levels) - {"final"} else []
        output, lengths = self.encode(example.batch, traced)
        queries = len(example.target) - support
        prediction, loss = output.prediction, example.target.new_zeros(())
        if support:
            classes = self._classes(example.target)
            closeness = self.closeness(
                output.embedding, self._class_means(output.embedding[queries:], classes[queries:])
            )
            prediction = self._with_prototypes(prediction, closeness)
            loss = settings.prototypes * F.cross_entropy(closeness[:queries], classes[:queries])
        if teacher is not None:
            with torch.no_grad():
                taught = teacher(example.full, traced)
            student = Output(prediction, output.embedding, output.modality_embeddings, traces=output.traces)
            teacher_lengths = {name: mask.sum(1).clamp(min=1) for name, mask in example.full.masks.items()}
            levels = distillation_losses(
                student, lengths, taught, teacher_lengths, self.origins, settings.temperature, settings.cross_modal
            )
            chosen = torch.stack([levels[level] for level in settings.levels]).mean(0)
            # Support samples overweight rare classes, and a sample that is really incomplete has no teacher signal.
            loss = loss + settings.distillation * mean_where(chosen[:queries], example.full.presence.all(1)[:queries])
        return loss + task_loss(prediction[:queries], example.target[:queries])

    def train_teacher(self, trainer: Trainer) -> Mult:
        """A MulT of the chosen branches alone (section III.C), so that no other branch reaches its final layer."""
        shared = self.settings.model_dump(include=set(MultSettings.model_fields))
        settings = MultSettings(**shared | {"layers": self.settings.teacher_layers, "modality_dropout": 0})
        # Teachers of as many branches have the same shapes, so only the stage's name keeps their checkpoints apart.
        stage = f"Teacher ({', '.join(self.origins)})"
        with seeded(trainer.run.seed, stage):
            teacher = Mult(self.shape, settings, self.origins).to(trainer.device)
        trainer.pretrain(stage, teacher, settings)
        return teacher.requires_grad_(False)

    def fit(self, trainer: Trainer) -> None:
        settings, train = self.settings, trainer.train
        teacher = self.train_teacher(trainer) if settings.distillation and settings.levels else None
        if not settings.prototypes:
            trainer.optimise("Student", self, settings, lambda example: self.student_loss(example, teacher, 0))
            return
        classes = self._classes(torch.tensor(train.targets, dtype=torch.float32)).numpy()
        members = [rows for index in range(len(self.prototypes)) if len(rows := np.flatnonzero(classes == index))]
        self.prototype_scores.fill_(torch.nan)
        for rows in members:
            self.prototype_scores[classes[rows[0]]] = float(train.targets[rows].mean())

        def draw(count: int) -> np.ndarray:
            return np.concatenate([rows[torch.randint(len(rows), (count,)).numpy()] for rows in members])

        trainer.optimise(
            "Student",
            self,
            settings,
            lambda example: self.student_loss(example, teacher, settings.support * len(members)),
            refresh=lambda: self._save_prototypes(train, draw(_SAVED_SUPPORT)),
            extra_rows=lambda: draw(settings.support),
        )

    def _save_prototypes(self, train: Labelled, rows: np.ndarray) -> None:
        """From a larger support set than a training step can afford, with the same share of modalities missing."""
        example = train.example(rows, self.settings.modality_dropout)
        self.prototypes.copy_(
            self._class_means(self.encode(example.batch, [])[0].embedding, self._classes(example.target))
        )
