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


def verdict(report: AdaptationReport) -> str:
    if report.kept_source:
        return f"Kept the source model. {report.kept_source}"
    if report.collapse:
        return f"Warning: {report.method} collapsed: {report.collapse} The source model is probably better."
    return f"Adapted with {report.method} on {report.samples:,} samples."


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
    plot = [["scores", f"{low:<16g}{high:>16g}", "mean", "spread"]]
    for name, scores in both.items():
        bars = "".join(_BARS[-(-8 * count // tallest)] for count in counts[name])
        plot.append([name, f"|{bars}|", f"{scores.mean():+.2f}", f"{scores.std():.2f}"])
    changes = "".join(f"\n- {printable(change)}" for change in report.changes)
    agreement = f"Rank agreement with the source model: {report.rank_agreement:.2f}"
    return "\n\n".join([verdict(report) + changes, aligned(modality_rows(report)), aligned(plot), agreement])
