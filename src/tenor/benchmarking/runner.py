"""Running what is not yet done of a plan, in one process, in several or on a cluster."""

import json
import multiprocessing
import shutil
from collections.abc import Mapping
from concurrent.futures import ProcessPoolExecutor, as_completed
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout

from tenor.benchmarking.plan import Entry, Plan, read_plan
from tenor.benchmarking.provenance import describe_data
from tenor.benchmarking.results import read_record, write_results
from tenor.benchmarking.tables import beside
from tenor.benchmarking.workspace import Workspace, planned_store, row_key
from tenor.system.cluster import Cluster
from tenor.system.device import choose_device
from tenor.system.errors import TenorError
from tenor.system.files import PathLike, write_text
from tenor.system.processes import leave_with_parent
from tenor.system.progress import progress

Cell = tuple[str, str, Entry, int]


def _predict_all(workspace: Workspace, cells: list[Cell]) -> int:
    for cell in cells:
        workspace.predict(*cell)
    return len(cells)


def _predict_on_worker(workspace: Workspace, cluster: Cluster, cells: list[Cell]) -> int:
    return _predict_all(replace(workspace, device=cluster.own_device()), cells)


def _start_worker(threads: int) -> None:
    torch.set_num_threads(threads)
    leave_with_parent()


def _run_cells(workspace: Workspace, cells: list[Cell], jobs: int, cluster: Cluster | None) -> None:
    by_model: dict[Path, list[Cell]] = {}
    for source, target, entry, seed in cells:
        if not workspace.result_path(source, target, entry, seed).exists():
            by_model.setdefault(workspace.model_path(source, entry, seed), []).append((source, target, entry, seed))
    if cluster:
        list(cluster.map(partial(_predict_on_worker, workspace, cluster), by_model.values(), "Benchmark"))
        return
    with progress(None, "Benchmark", sum(map(len, by_model.values()))) as bar:
        if jobs == 1 or len(by_model) < 2:
            for group in by_model.values():
                bar.update(_predict_all(workspace, group))
            return
        threads = max(torch.get_num_threads() // jobs, 1)
        pool = ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn"), _start_worker, (threads,))
        try:
            for future in as_completed([pool.submit(_predict_all, workspace, group) for group in by_model.values()]):
                bar.update(future.result())
        finally:
            pool.shutdown(cancel_futures=True)


def _run_plan(workspace: Workspace, folders: list[Path], jobs: int, cluster: Cluster | None) -> dict[str, Any]:
    """Returns its record. Other toolkits' predictions are looked for in `folders`, before any long work."""
    plan = workspace.plan
    rows = [(source, target, entry) for (source, target), entry in product(plan.pairs, plan.methods)]
    outside = [run for row in rows if row[2].predictions for run in workspace.outside_runs(*row, folders)]
    rows = [row for row in rows if not row[2].predictions]
    cells = [(*row, seed) for row, seed in product(rows, plan.seeds)]
    _run_cells(workspace, cells, jobs, cluster)
    shutil.rmtree(workspace.checkpoints, ignore_errors=True)
    return {
        "plan": plan.model_dump(mode="json", exclude_unset=True),
        "data": {
            name: {"store": f"stores/{path.name}", **describe_data(workspace.store(name))}
            for name, path in workspace.stores.items()
        },
        "runs": [*(workspace.own_run(*cell) for cell in cells), *outside],
        "costs": [
            row_key(source, target, entry) | {"cost": workspace.cost(source, entry)}
            for source, target, entry in rows
            if not (entry.adapter or entry.labels)
        ],
    }


def _write(plan: Plan, record: Mapping[str, Any], stem: Path) -> Path:
    paths = {name: stem.parent / about["store"] for name, about in record["data"].items()}
    return write_results(plan, record, partial(planned_store, plan, paths), stem)


def _claim(folder: Path) -> None:
    """Results go only into a new or empty folder, or one that holds earlier results."""
    marker = folder / ".tenor-benchmark"
    if folder.exists() and not marker.exists() and (folder.is_file() or any(folder.iterdir())):
        raise TenorError(f"{folder} holds files that are not a benchmark's. Name a new or empty folder.")
    folder.mkdir(parents=True, exist_ok=True)
    marker.touch()


def benchmark(
    plan: PathLike,
    out: PathLike,
    *,
    data: PathLike | None = None,
    jobs: int = 1,
    device: str | None = None,
    ray: str | bool | None = None,
    tables_only: bool = False,
) -> Path:
    """Run what is not yet done of a plan, write its tables and plots into `out`, and return the Markdown file.

    The plan's paths start from `data`, or from its own folder. With `tables_only`, nothing runs and no input is read:
    the tables are made anew from the predictions in `out`.
    """
    path, folder = Path(plan), Path(out).absolute()
    parsed, stem = read_plan(path), folder / path.stem
    if tables_only:
        return _write(parsed, read_record(parsed, stem), stem)
    _claim(folder)
    try:
        lock = FileLock(folder / ".lock").acquire(timeout=0)
    except Timeout:
        raise TenorError(f"Another benchmark is running in {folder}.") from None
    with lock:
        chosen = choose_device(device)
        cluster = Cluster.connect(ray, chosen)
        root = Path(data or path.parent)
        record = _run_plan(Workspace.prepare(parsed, root, folder, chosen, cluster), [path.parent, root], jobs, cluster)
        write_text(beside(stem, ".json"), json.dumps(record, indent=1, ensure_ascii=False))
        return _write(parsed, record, stem)
