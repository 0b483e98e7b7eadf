"""Adapters: a model and unlabelled data in, a new model and a report out. Tenor's own are listed in ADAPTERS."""

from collections.abc import Mapping
from dataclasses import fields, replace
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
from tenor.methods import code_of
from tenor.nn.optimisation import Run, seeded
from tenor.scoring.scorer import Scorer
from tenor.system import own_code
from tenor.system.errors import TenorError

ADAPTERS: dict[str, Adapter] = {"auto": AUTO, "casp": CASP, "st": ST, "norm": NORM, "gc": GC, "rf": RF}


# A name in ADAPTERS or of an entry point, `module:Class`, a subclass that sets the fields itself, or an instance.
AdapterLike = str | type[Adapter] | Adapter


def find_adapter(adapter: AdapterLike) -> Adapter:
    found: Any = adapter
    if isinstance(adapter, str):
        found = ADAPTERS.get(adapter) or own_code.find(adapter, "adapter", ADAPTERS)
    if isinstance(found, type) and issubclass(found, Adapter):
        found = found.__new__(found)  # its fields are the class's attributes, so there is nothing to pass
    if not isinstance(found, Adapter) or not all(hasattr(found, field.name) for field in fields(Adapter)):
        raise TenorError(
            f"{adapter} is not an adapter: a subclass of tenor.adapters.base.Adapter that has `settings_type`, "
            "`moves` and `adapt`."
        )
    return found


def _definition(adapter: Adapter) -> Any:
    return getattr(adapter.adapt, "func", adapter.adapt) if type(adapter) is Adapter else type(adapter)


def adapter_name(adapter: AdapterLike) -> str:
    """As the user typed it, or else where it is defined."""
    return adapter if isinstance(adapter, str) else own_code.reference_of(_definition(find_adapter(adapter)))


def adapter_code(adapter: AdapterLike) -> list[str]:
    """What tells its saved work from that of other code, or of the same class before an edit. Nothing for Tenor's."""
    if isinstance(adapter, str) and adapter in ADAPTERS:
        return []
    return [adapter_name(adapter), own_code.source_digest(_definition(find_adapter(adapter)).__module__)]


def _visible(source: Scorer, target: Store, method: AdapterLike) -> Store:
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
    source: Scorer,
    target: Store,
    method: AdapterLike,
    settings: Mapping[str, Any] | None,
    run: Run,
    known: Store | None = None,
) -> Adapted:
    """`known` holds the few samples that the user chose to label. The adapter itself never sees them."""
    adapter, name, target = find_adapter(method), adapter_name(method), _visible(source, target, method)
    parsed = adapter.settings_type.parse(settings, name)
    if adapter.moves and (source.correction or source.refinement):
        raise TenorError(f"This model was adapted by `auto` or with labels. Run {name} on its source model instead.")
    if adapter.moves and run.folder:
        # Tenor's adapters may share a stage whatever their other settings, but nothing is known of a user's.
        own = [*code, parsed.model_dump()] if (code := adapter_code(method)) else []
        run.identity = digest(target.checksum(), name, *own, *code_of(type(source.network)))
    with seeded(run.seed, name if name in ADAPTERS else "own"):
        adapted = adapter.adapt(source.clone() if adapter.moves else source.refined(None, {}), target, parsed, run)
    adapted = replace(adapted, scorer=adapted.scorer.refined(source.refinement, source.fingerprints))
    if known is not None:
        adapted = refine(source, adapted, target, known)
    record = {"step": "adapt", "method": name, "seed": run.seed, "samples": len(target), "changes": adapted.changes}
    history = (*source.history, record | {"settings": parsed.model_dump(mode="json")})
    return replace(adapted, scorer=replace(adapted.scorer, history=history))


def run_adapter(
    source: Scorer,
    target: Store,
    method: AdapterLike,
    settings: Mapping[str, Any] | None,
    run: Run,
    known: Store | None = None,
) -> tuple[Scorer, AdaptationReport]:
    visible = _visible(source, target, method)
    adapted = adapt_scorer(source, visible, method, settings, run, known)
    unreadable = target.column(ERROR_COLUMN).count()
    return adapted.scorer, build_report(
        adapter_name(method), find_adapter(method), source, adapted, visible, unreadable
    )
