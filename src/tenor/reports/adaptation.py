"""An adaptation's report in words."""

import numpy as np

from tenor.adapters.report import AdaptationReport
from tenor.reports.text import aligned, printable

_BARS = " ▁▂▃▄▅▆▇█"
SHIFT_KEY = (
    "shift: how far the features lie from the training data's, in its standard deviations, beyond what a change of "
    "labels explains; under 0.15 is the same domain. spread: their spread over the training data's. "
    "trust: the modality's share of the say in the scores."
)


def _given(report: AdaptationReport) -> str:
    modalities = ", ".join(printable(modality.name) for modality in report.modalities)
    labels = f"{report.held_out.labels:,} of them labelled" if report.held_out else "without labels"
    return f"Given {report.samples:,} samples ({modalities}), {labels}."


def _relabelled(report: AdaptationReport) -> str:
    if not (count := sum(report.relabelled.values())):
        return "No sample's label changed."
    moves = ", ".join(f"{number:,} from {was} to {now}" for (was, now), number in report.relabelled.items())
    return f"The label changed for {count:,} of them ({count / report.samples:.0%}): {moves}."


def _advice(report: AdaptationReport) -> str:
    if report.kept_source:
        return f"Keep the source model; the new one scores the same. {report.kept_source}"
    if report.collapse:
        return f"Don't use the new model. It collapsed: {report.collapse}"
    if report.held_out:
        return "Use the new model for data like this."
    return "Use the new model for data like this. Its gain can't be measured without labels; 64 would show it."


def opening(report: AdaptationReport) -> list[str]:
    """What it was given, what changed, and whether to use the new model."""
    lines = [_given(report), _relabelled(report), _advice(report)]
    if held := report.held_out:
        lines.append(
            f"On labels that were held out, the {held.measure} was {held.before:.3f}, and is {held.after:.3f} adapted."
        )
    return lines


def modality_rows(report: AdaptationReport) -> list[list[str]]:
    rows = [["modality", "samples", "shift", "spread", "trust before", "trust now"]]
    for modality in report.modalities:
        moved = ["new", ""] if modality.shift is None else [f"{modality.shift:.2f}", f"{modality.stretch:.2f}×"]
        trust = [f"{share:.0%}" for share in (modality.trust_before, modality.trust_after)]
        rows.append([printable(modality.name), f"{modality.samples:,}", *moved, *trust])
    return rows


def adaptation_text(report: AdaptationReport) -> str:
    low, high = report.label_range
    both = {"before": report.before, "after": report.after}
    counts = {name: np.histogram(scores, 30, (low, high))[0] for name, scores in both.items()}
    tallest = max(int(part.max()) for part in counts.values()) or 1
    plot = [["scores", f"{low:<12g}{(low + high) / 2:^8g}{high:>12g}", "mean", "spread"]]
    for name, scores in both.items():
        bars = "".join(_BARS[-(-8 * count // tallest)] for count in counts[name])
        plot.append([name, f"|{bars}|", f"{scores.mean():+.2f}", f"{scores.std():.2f}"])
    changes = "\n".join(f"- {printable(change)}" for change in report.changes)
    agreement = f"Rank agreement with the source model: {report.rank_agreement:.2f}"
    parts = ["\n".join(opening(report)), changes, aligned(modality_rows(report)), aligned(plot), agreement]
    return "\n\n".join(filter(None, parts))
