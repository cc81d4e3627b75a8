#!/usr/bin/env python3
"""Measures probabilities, updates, drift alarms and discovery through the command, on real embeddings.

    python benches/lifecycle.py FILE.npz... [--cssr target/release/cssr] [--parts probabilities,updates,drift,discovery]

Each file is the output of `cssr embed`. A seeded half of its classes is known, and three fifths of the
samples are for fitting. Requires numpy and scikit-learn.
"""

import argparse
import json
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.cluster import HDBSCAN
from sklearn.metrics import adjusted_rand_score

ADDED_CLASS_COUNT = 5
BIN_COUNT = 15
CALIBRATION_SIZE = 500
STREAM_COUNT = 200
STREAM_LENGTH = 10_000
CHANGE_INDEX = 1000


class Experiment:
    """A split of one file, in a scratch directory that holds `model.cssr` and `test.npz`."""

    def __init__(self, path: Path, executable: Path, directory: Path) -> None:
        self.executable = executable.resolve()
        self.directory = directory
        self.rng = np.random.default_rng(1)
        with np.load(path) as file:
            order = self.rng.permutation(len(file["labels"]))
            features = file["features"][order].astype(np.float32)
            self.labels = file["labels"][order].astype(str)
        self.features = features / np.linalg.norm(features, axis=1, keepdims=True)
        self.classes = self.rng.permutation(np.unique(self.labels))
        self.is_train = np.arange(len(order)) < 0.6 * len(order)
        self.is_known = np.isin(self.labels, self.classes[: len(self.classes) // 2])
        self.write_rows("train.npz", self.is_train & self.is_known)
        self.write_rows("test.npz", ~self.is_train)
        self.run_command("fit train.npz -o model.cssr")

    def write_rows(self, name: str, rows: np.ndarray) -> None:
        np.savez(self.directory / name, features=self.features[rows], labels=self.labels[rows])

    def run_command(self, arguments: str) -> str:
        command = [str(self.executable), *arguments.split()]
        return subprocess.check_output(command, cwd=self.directory, text=True, stderr=subprocess.DEVNULL)

    def read_rows(self, arguments: str) -> list[dict[str, Any]]:
        return [json.loads(line) for line in self.run_command(f"{arguments} --format jsonl").splitlines()]

    def measure_seconds(self, arguments: str) -> float:
        start = time.perf_counter()
        self.run_command(arguments)
        return time.perf_counter() - start


def measure_probabilities(experiment: Experiment) -> str:
    rows = ~experiment.is_train & experiment.is_known
    experiment.write_rows("known.npz", rows)
    best = [row["top_k"][0] for row in experiment.read_rows("predict model.cssr known.npz --top-k 1")]
    probabilities = np.array([entry["probability"] for entry in best])
    is_correct = np.array([entry["class"] for entry in best]) == experiment.labels[rows]
    error = np.abs(np.bincount((probabilities * BIN_COUNT * 0.999).astype(int), probabilities - is_correct)).sum()
    return f"expected calibration error {error / len(best):.2%} at an accuracy of {is_correct.mean():.1%}"


def measure_updates(experiment: Experiment) -> str:
    known_classes = experiment.classes[: max(len(experiment.classes) // 2, ADDED_CLASS_COUNT + 2)]
    if len(known_classes) < ADDED_CLASS_COUNT + 2:
        return "too few classes"
    for name, classes in [("all.npz", known_classes), ("base.npz", known_classes[ADDED_CLASS_COUNT:])]:
        experiment.write_rows(name, experiment.is_train & np.isin(experiment.labels, classes))
    experiment.run_command("fit base.npz -o updated.cssr")
    durations = []
    for name in known_classes[:ADDED_CLASS_COUNT]:
        experiment.write_rows("added.npz", experiment.is_train & (experiment.labels == name))
        durations.append(experiment.measure_seconds("update updated.cssr -o updated.cssr --add added.npz"))
    fit_duration = experiment.measure_seconds("fit all.npz -o fitted.cssr")
    results = [
        json.loads(experiment.run_command(f"eval {name}.cssr test.npz --json --no-baselines"))
        for name in ["updated", "fitted"]
    ]
    cells = [
        f"{key} {results[0][key]:.2%} / {results[1][key]:.2%}" for key in ["auroc", "closed_accuracy", "known_accepted"]
    ]
    return f"updated / fitted: {', '.join(cells)}, seconds {np.mean(durations):.2f} / {fit_duration:.2f}"


def measure_drift(experiment: Experiment) -> str:
    """Draws with replacement, so that a calibration set and its stream are independent samples of one distribution."""
    rng = experiment.rng
    known_rows, unknown_rows = (
        np.flatnonzero(~experiment.is_train & mask) for mask in [experiment.is_known, ~experiment.is_known]
    )

    def find_alarm(rows: np.ndarray) -> float:
        experiment.write_rows("stream.npz", rows)
        index = json.loads(experiment.run_command("monitor calibrated.cssr stream.npz --json"))["first_alarm_index"]
        return np.inf if index is None else float(index)

    false_alarm_count = 0
    delays = []
    for _ in range(STREAM_COUNT):
        experiment.write_rows("calibration.npz", rng.choice(known_rows, CALIBRATION_SIZE))
        experiment.run_command("calibrate model.cssr calibration.npz -o calibrated.cssr")
        false_alarm_count += find_alarm(rng.choice(known_rows, STREAM_LENGTH)) < np.inf
        rows = rng.choice(known_rows, 2 * CHANGE_INDEX)
        is_replaced = (np.arange(len(rows)) >= CHANGE_INDEX) & (rng.random(len(rows)) < 0.2)
        delays.append(find_alarm(np.where(is_replaced, rng.choice(unknown_rows, len(rows)), rows)) - CHANGE_INDEX)
    return f"{false_alarm_count} of {STREAM_COUNT} false alarms, median delay {np.median(delays):.0f} samples"


def measure_discovery(experiment: Experiment) -> str:
    """Noise counts as one cluster, and in parentheses as one cluster per sample."""
    is_rejected = np.array([row["class"] is None for row in experiment.read_rows("predict model.cssr test.npz")])
    clusters = [
        -1 if row["cluster"] is None else row["cluster"] for row in experiment.read_rows("discover model.cssr test.npz")
    ]
    labels = experiment.labels[~experiment.is_train][is_rejected]
    features = experiment.features[~experiment.is_train][is_rejected]

    def format_scores(found: np.ndarray) -> str:
        singletons = np.where(found < 0, -1 - np.arange(len(found)), found)
        return f"{adjusted_rand_score(labels, found):.2f} ({adjusted_rand_score(labels, singletons):.2f})"

    scores = [format_scores(np.array(clusters)[is_rejected]), format_scores(HDBSCAN(copy=True).fit_predict(features))]
    return f"adjusted Rand index of ours / HDBSCAN {' / '.join(scores)}, {max(clusters) + 1} clusters"


def main() -> None:
    parts = {
        "probabilities": measure_probabilities,
        "updates": measure_updates,
        "drift": measure_drift,
        "discovery": measure_discovery,
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--cssr", default="target/release/cssr", type=Path)
    parser.add_argument("--parts", default=",".join(parts))
    args = parser.parse_args()
    for path in args.files:
        with tempfile.TemporaryDirectory() as directory:
            experiment = Experiment(path, args.cssr, Path(directory))
            for part in args.parts.split(","):
                print(f"{path.stem}, {part}: {parts[part](experiment)}", flush=True)


if __name__ == "__main__":
    main()
