#!/usr/bin/env python3
"""Prints the rates of the default `cssr fit` over imbalance, class size, group size and class count.

    python benches/calibration.py DATA [--cssr target/release/cssr] [--seed 0]

DATA contains `NAME-train.npz` and `NAME-test.npz`, with `features` and `labels`, for each NAME of `cifar10`, `frames`,
`clinc150` and `omniglot`. `frames-train.npz` also has the `source` photo of each frame, which `fit` is not given.
Requires `numpy`.
"""

import argparse
import json
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

DRAW_COUNT = 3
# The name of a row, its dataset, and the indices of its training samples in each draw.
Case = tuple[str, str, list[np.ndarray]]


def sample_classes(labels: np.ndarray, sizes: list[int], rng: np.random.Generator) -> np.ndarray:
    """Draws one class with enough samples for each of `sizes`, and returns the samples' indices in file order."""
    pools = [np.flatnonzero(labels == label) for label in rng.permutation(np.unique(labels))]
    indices = []
    for size in sizes:
        pool = pools.pop(next(index for index, pool in enumerate(pools) if len(pool) >= size))
        indices.append(rng.choice(pool, size, replace=False))
    return np.sort(np.concatenate(indices))


def generate_cases(data_directory: Path, rng: np.random.Generator) -> Iterator[Case]:
    def sample_case(name: str, dataset: str, sizes: list[int]) -> Case:
        labels = np.load(data_directory / f"{dataset}-train.npz")["labels"]
        return name, dataset, [sample_classes(labels, sizes, rng) for _ in range(DRAW_COUNT)]

    for large, small in [(500, 50), (1500, 10), (5000, 10), (500, 1)]:
        yield sample_case(f"One class of {large:,}, five of {small}", "cifar10", [large] + [small] * 5)
    for size in [5, 10, 50, 500]:
        yield sample_case(f"Six classes of {size}", "cifar10", [size] * 6)
    yield sample_case("Two classes of 5,000", "cifar10", [5000] * 2)
    sources = np.load(data_directory / "frames-train.npz")["source"]
    groups = [np.flatnonzero(sources == source) for source in np.unique(sources)]
    for size in [1, 5, 40, 500]:
        yield f"Groups of up to {size}", "frames", [np.concatenate([group[:size] for group in groups])]
    for class_count in [1, 10, 120]:
        yield sample_case(f"Intents: {class_count}, of 50 each", "clinc150", [50] * class_count)
    yield sample_case("Characters: 500, of 6 each", "omniglot", [6] * 500)


def measure_rates(indices: np.ndarray, dataset: str, args: argparse.Namespace) -> list[float]:
    """The mean and the minimum acceptance over the known classes, the rejection and the accuracy."""
    train = np.load(args.data / f"{dataset}-train.npz")
    with tempfile.TemporaryDirectory() as directory:
        train_path, model_path = f"{directory}/train.npz", f"{directory}/model.cssr"
        np.savez(train_path, features=train["features"][indices], labels=train["labels"][indices])
        subprocess.run([args.cssr, "fit", train_path, "-o", model_path], check=True, stdout=subprocess.DEVNULL)
        command = [args.cssr, "eval", model_path, args.data / f"{dataset}-test.npz", "--json"]
        result = json.loads(subprocess.check_output(command))
    rates = [entry["accepted"] for entry in result["classes"].values() if entry["known"]]
    return [float(np.mean(rates)), min(rates), result["unknown_rejected"], result["closed_accuracy"]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--cssr", default="cssr")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    print("| % | Accepted | Worst class | Unknown rejected | Accuracy |\n|---|--:|--:|--:|--:|")
    for name, dataset, draws in generate_cases(args.data, np.random.default_rng(args.seed)):
        means = np.mean([measure_rates(indices, dataset, args) for indices in draws], axis=0)
        print(f"| {name} |", " | ".join(f"{100 * mean:.1f}" for mean in means), "|", flush=True)


if __name__ == "__main__":
    main()
