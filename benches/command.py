#!/usr/bin/env python3
"""Measures the wall time and peak memory of each `cssr` subcommand, on generated embeddings.

    python benches/command.py [--cssr target/release/cssr] [--shape SAMPLESxCHANNELSxCLASSES,...]

Requires numpy, and GNU time at /usr/bin/time.
"""

import argparse
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

DEFAULT_SHAPES = "1000x384x5,10000x384x20,100000x384x200"
COMMANDS = [
    "fit features.npy --labels train.npy -o model.cssr",
    "predict model.cssr features.npy --format csv",
    "eval model.cssr features.npy --labels test.npy --report report.html",
    "calibrate model.cssr new.npy --labels new_labels.npy -o other.cssr",
    "update model.cssr --add new.npy --labels new_labels.npy -o other.cssr",
    "monitor model.cssr features.npy",
    "discover model.cssr features.npy",
    "metrics scores.csv",
    "inspect model.cssr",
]


def write_inputs(shape: str, directory: Path) -> None:
    """Writes Gaussian clusters. In `test.npy`, a fifth of the samples have the unknown label -1."""
    sample_count, channels, class_count = map(int, shape.split("x"))
    rng = np.random.default_rng(0)
    labels = np.arange(sample_count) % class_count
    features = rng.standard_normal((sample_count, channels), np.float32)
    centers = 0.3 * rng.standard_normal((class_count, channels), np.float32)
    features += centers[labels]
    test_labels = np.where(rng.random(sample_count) < 0.2, -1, labels)
    np.save(directory / "features.npy", features)
    np.save(directory / "train.npy", labels)
    np.save(directory / "test.npy", test_labels)
    new_count = sample_count // 10 + 20
    np.save(directory / "new.npy", rng.standard_normal((new_count, channels), np.float32) + centers[labels[:new_count]])
    np.save(directory / "new_labels.npy", labels[:new_count])
    table = np.column_stack([test_labels, labels, rng.random(sample_count)])
    np.savetxt(directory / "scores.csv", table, "%d,%d,%.8f", header="label,predicted,score", comments="")


def measure_command(command: list[str], directory: Path) -> str:
    """Runs `command` in `directory`, and formats its wall time and peak resident memory."""
    memory_path = directory / "peak_memory_kb"
    timed_command = ["/usr/bin/time", "--format", "%M", "--output", str(memory_path), *command]
    start = time.perf_counter()
    subprocess.run(timed_command, cwd=directory, check=True, stdout=subprocess.DEVNULL)
    return f"{time.perf_counter() - start:.3g} s, {int(memory_path.read_text()) // 1000} MB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--cssr", default="target/release/cssr", type=Path)
    parser.add_argument("--shape", default=DEFAULT_SHAPES)
    args = parser.parse_args()
    executable = str(args.cssr.resolve())
    print("| |", " | ".join(f"`{command.split()[0]}`" for command in COMMANDS), "|\n|---|" + "--:|" * len(COMMANDS))
    for shape in args.shape.split(","):
        with tempfile.TemporaryDirectory() as directory:
            write_inputs(shape, Path(directory))
            cells = [measure_command([executable, *command.split()], Path(directory)) for command in COMMANDS]
            print(f"| {shape} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
