"""Runs the trials of some experiments on any executor, and keeps a checkpoint that survives being killed."""

import os
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import Executor

from sparseshift.runtime.executors import Crew
from sparseshift.runtime.progress import stage
from sparseshift.runtime.shards import Shard
from sparseshift.studies.experiment import Experiment
from sparseshift.studies.ledger import WHOLE, FilePath, Ledger

# Long enough to hide a round trip to a worker, short enough for progress, checkpoints and Ctrl-C.
BATCH_SECONDS = 0.25
CHECKPOINT_SECONDS = 1.0
# Saving a large ledger on a slow file system may take this share of the time at most.
CHECKPOINT_SHARE = 0.02


def run_experiments(
    experiments: Mapping[str, Experiment], executor: Executor | None, checkpoint: FilePath | None, shard: Shard = WHOLE
) -> Ledger:
    """Run the trials of `shard` that `checkpoint` does not hold yet."""
    ledger = _open_ledger(experiments, checkpoint, shard)
    remaining = {name: ledger.remaining(name) for name in experiments}
    seconds_a_trial: dict[str, float] = {}

    def batches() -> Iterator[tuple[str, range]]:
        for name, trials in remaining.items():
            while trials:
                size = max(1, int(BATCH_SECONDS / seconds_a_trial.get(name, BATCH_SECONDS)))
                yield name, trials[:size]
                trials = trials[size:]

    due, unsaved = time.monotonic() + CHECKPOINT_SECONDS, False
    try:
        with (
            stage("error study", sum(map(len, remaining.values())), "trials") as advance,
            Crew(experiments, executor) as crew,
        ):
            for name, rows, seconds in crew.map(_run_batch, batches()):
                ledger.rows[name] += rows
                seconds_a_trial[name], unsaved = max(seconds / len(rows), 1e-5), True
                advance(len(rows))
                if checkpoint is not None and (start := time.monotonic()) >= due:
                    ledger.save(checkpoint)
                    due, unsaved = start + max(CHECKPOINT_SECONDS, (time.monotonic() - start) / CHECKPOINT_SHARE), False
    finally:
        if checkpoint is not None and unsaved:
            ledger.save(checkpoint)
    return ledger


def _open_ledger(experiments: Mapping[str, Experiment], checkpoint: FilePath | None, shard: Shard) -> Ledger:
    ledger = Ledger(shard, {}, {name: [] for name in experiments})
    for name, experiment in experiments.items():
        ledger.settings[name] = experiment.settings() | ({} if checkpoint is None else experiment.sketches())
    if checkpoint is None:
        return ledger
    if not os.path.exists(checkpoint):
        ledger.save(checkpoint)  # a path that cannot be written fails now, and not after hours
        return ledger
    stored = Ledger.load(checkpoint)
    if difference := f"shard: {stored.shard}, not {shard}" if stored.shard != shard else ledger.difference(stored):
        raise ValueError(
            f"the checkpoint {checkpoint} was made with other settings ({difference}). "
            "Restore them to resume, or name a new file to start again"
        )
    return stored


def _run_batch(experiments: Mapping[str, Experiment], batch: tuple[str, range]) -> tuple[str, list[list[float]], float]:
    name, trials = batch
    rows, start = [], time.perf_counter()
    with stage(name) as advance:
        for trial in trials:
            rows.append(experiments[name].run(trial))
            advance(1)
    return name, rows, time.perf_counter() - start
