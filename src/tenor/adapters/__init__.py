"""Adapters: a model and unlabelled data in, a new model and a report out. Each is a file and a line in ADAPTERS."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tenor.adapters.auto import AUTO
from tenor.adapters.base import Adapted, Adapter
from tenor.adapters.casp import CASP
from tenor.adapters.few_labels import refine
from tenor.adapters.group_contrast import GC
from tenor.adapters.report import AdaptationReport, build_report
from tenor.adapters.self_training import NORM, RF, ST
from tenor.data.fingerprint import digest
from tenor.data.store import ERROR_COLUMN, Store
from tenor.nn.optimisation import Run, seeded
from tenor.scoring.scorer import Scorer
from tenor.system.errors import TenorError

ADAPTERS: dict[str, Adapter] = {"auto": AUTO, "casp": CASP, "st": ST, "norm": NORM, "gc": GC, "rf": RF}


def find_adapter(name: str) -> Adapter:
    if name not in ADAPTERS:
        raise TenorError(f"There is no adapter '{name}'. Choose from: {', '.join(ADAPTERS)}.")
    return ADAPTERS[name]


def _visible(source: Scorer, target: Store, method: str) -> Store:
    """All that an adapter gets to see: no labels, and no sample without features."""
    target = target.unlabelled().select(target.has_any(source.fingerprints))
    if not len(target):
        raise TenorError("No sample has a modality that the model reads.")
    any_modality = find_adapter(method).learns_modalities
    target = target.only(
        m for m, s in target.features.items() if s.present.any() and (any_modality or m in source.scalings)
    )
    return target.pooled() if source.network.pooled else target


def adapt_scorer(
    source: Scorer, target: Store, method: str, settings: Mapping[str, Any] | None, run: Run, known: Store | None = None
) -> Adapted:
    """`known` holds the few samples that the user chose to label. The adapter itself never sees them."""
    adapter, target = find_adapter(method), _visible(source, target, method)
    parsed = adapter.settings_type.parse(settings, method)
    if adapter.moves and (source.correction or source.refinement):
        raise TenorError(f"This model was adapted by `auto` or with labels. Run {method} on its source model instead.")
    if adapter.moves and run.folder:
        run.identity = digest(target.checksum(), method)
    with seeded(run.seed, method):
        adapted = adapter.adapt(source.clone() if adapter.moves else source.refined(None, {}), target, parsed, run)
    adapted = replace(adapted, scorer=adapted.scorer.refined(source.refinement, source.fingerprints))
    if known is not None:
        refined = refine(adapted.scorer, target, known)
        changes, kept_source = adapted.changes + refined.changes, adapted.kept_source and refined.kept_source
        adapted = replace(adapted, scorer=refined.scorer, changes=changes, kept_source=kept_source)
    record = {"step": "adapt", "method": method, "seed": run.seed, "samples": len(target), "changes": adapted.changes}
    history = (*source.history, record | {"settings": parsed.model_dump(mode="json")})
    return replace(adapted, scorer=replace(adapted.scorer, history=history))


def run_adapter(
    source: Scorer, target: Store, method: str, settings: Mapping[str, Any] | None, run: Run, known: Store | None = None
) -> tuple[Scorer, AdaptationReport]:
    visible = _visible(source, target, method)
    adapted = adapt_scorer(source, visible, method, settings, run, known)
    report = build_report(method, find_adapter(method), source, adapted, visible, target.column(ERROR_COLUMN).count())
    return adapted.scorer, report
