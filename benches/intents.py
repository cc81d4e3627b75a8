#!/usr/bin/env python3
"""Runs `cssr fit` and `cssr eval` with their defaults on TEXTOIR's draws of known intents, and prints macro-F1.

    python benches/intents.py DATA [--cssr target/release/cssr] [--split test] [--draws 10]

DATA contains `banking77/` and `clinc150/`, each with `train.csv`, `dev.csv`, `test.csv` and `known_classes.json`.
"""

import argparse
import csv
import json
import statistics
import subprocess
import tempfile
from pathlib import Path
from typing import Any

METRICS = ["macro_f1", "macro_f1_at_95", "auroc", "known_accepted", "unknown_rejected"]


def evaluate_draw(
    directory: Path, test_path: Path, known_classes: set[str], args: argparse.Namespace
) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as scratch:
        train_path = Path(scratch, "train.csv")
        with (directory / "train.csv").open(newline="") as source, train_path.open("w", newline="") as target:
            header, *rows = csv.reader(source)
            csv.writer(target).writerows([header, *(row for row in rows if row[1] in known_classes)])
        model_path = Path(scratch, "model.cssr")
        subprocess.run([args.cssr, "fit", train_path, "-o", model_path], check=True, stdout=subprocess.DEVNULL)
        command = [args.cssr, "eval", model_path, test_path, "--json", "--no-baselines"]
        result: dict[str, Any] = json.loads(subprocess.check_output(command, stderr=subprocess.DEVNULL))
    # The top-level `macro_f1` has a threshold from the test data, so it is replaced.
    at_95 = next(point for point in result["accept_rates"] if point["accept_rate"] == 0.95)
    return result | {"macro_f1": result["at_model_threshold"]["macro_f1"], "macro_f1_at_95": at_95["macro_f1"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--cssr", default="cssr")
    parser.add_argument("--split", default="test", choices=["dev", "test"])
    parser.add_argument("--draws", default=10, type=int)
    args = parser.parse_args()
    print("| % |", " | ".join(METRICS), "|\n|---|" + "--:|" * len(METRICS))
    rows = []
    for name in ["banking77", "clinc150"]:
        directory = args.data / name
        with tempfile.TemporaryDirectory() as scratch:
            test_path = Path(scratch, "test.npz")
            command = [args.cssr, "embed", directory / f"{args.split}.csv", "-o", test_path]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
            for ratio, draws in json.loads((directory / "known_classes.json").read_text()).items():
                results = [evaluate_draw(directory, test_path, set(draw), args) for draw in draws[: args.draws]]
                rows.append([100 * statistics.fmean(result[metric] for result in results) for metric in METRICS])
                print(f"| {name} {ratio} |", " | ".join(f"{value:.2f}" for value in rows[-1]), "|", flush=True)
    print("| Mean |", " | ".join(f"{statistics.fmean(column):.2f}" for column in zip(*rows)), "|")


if __name__ == "__main__":
    main()
