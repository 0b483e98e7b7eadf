"""CASP's baselines that fit the source model's own predictions: `st`, `norm` and `rf`.

A model agrees with itself, so the loss would be zero but for dropout, which supplies the noise.
`rf` is Tenor's reading of READ (Yang et al. 2024), whose own losses need class probabilities: it trains only
the query, key and value projections of one attention block across modalities, with the same L1 loss.
"""

from tenor.adapters.base import Adapted, Adapter, pseudo_targets, self_train
from tenor.data.store import Store
from tenor.nn.network import Role
from tenor.nn.optimisation import Run
from tenor.scoring.scorer import Scorer
from tenor.settings import Count, Positive, Schedule


class SelfTrainingSettings(Schedule):
    """The schedule of CASP's own self-training stage."""

    epochs: Count = 5
    learning_rate: Positive = 5e-4


def _self_training(role: Role, description: str) -> Adapter:
    def adapt(scorer: Scorer, target: Store, settings: SelfTrainingSettings, run: Run) -> Adapted:
        targets = pseudo_targets(scorer.outputs(target)["prediction"])
        self_train(scorer, scorer.feed(target), targets, role, settings, run)
        return Adapted(scorer, [f"Trained {description} on the source model's predictions."])

    return Adapter(SelfTrainingSettings, adapt, moves=role)


ST = _self_training("all", "the whole network")
NORM = _self_training("norm", "the normalisation layers")
RF = _self_training("fusion", "the attention across modalities")
