#!/usr/bin/env python3
"""Runs `cssr fit` and `cssr eval` with their defaults on three image datasets, and prints one table.

    python benches/frozen_quality.py DATA [--cssr target/release/cssr] [--backbone resnet18]

DATA contains `trashnet/CLASS/`, `cifar10-small/{train,test}/CLASS/` with 600 and 200 images per class, and
`cifar-100-binary/test.bin`. Requires `pillow`.
"""

import argparse
import json
import statistics
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from PIL import Image

SPLITS_PATH = Path(__file__).resolve().parent.parent / "crates/cssr-benchmarks/src/protocol/splits.json"
# A CIFAR-100 record is a coarse label, a fine label and three colour planes.
LABEL_BYTES = 2
PLANE_BYTES = 32 * 32
RECORD_BYTES = LABEL_BYTES + 3 * PLANE_BYTES

ImagesByClass = dict[str, list[Path]]
Split = tuple[ImagesByClass, ImagesByClass]  # Training images, test images.


def list_images_by_class(directory: Path) -> ImagesByClass:
    return {entry.name: sorted(entry.iterdir()) for entry in sorted(directory.iterdir())}


def generate_trashnet_splits(data_directory: Path) -> Iterator[Split]:
    """Each consecutive pair of classes is unknown in turn, and every fourth image is a test image."""
    images = list_images_by_class(data_directory / "trashnet")
    test = {name: paths[3::4] for name, paths in images.items()}
    for pair_index in range(3):
        known_names = [name for index, name in enumerate(images) if index // 2 != pair_index]
        yield {name: [path for index, path in enumerate(images[name]) if index % 4 != 3] for name in known_names}, test


def generate_cifar10_splits(data_directory: Path) -> Iterator[Split]:
    train = list_images_by_class(data_directory / "cifar10-small/train")
    test = list_images_by_class(data_directory / "cifar10-small/test")
    for known_indices in json.loads(SPLITS_PATH.read_text())["cssr"]["cifar10"]["known"]:
        yield {name: paths for index, (name, paths) in enumerate(train.items()) if index in known_indices}, test


def generate_cifar100_splits(data_directory: Path, output_directory: Path) -> Iterator[Split]:
    """Every fifth class is known. The first 60 images of a class are for fitting, and the rest for testing."""
    records = (data_directory / "cifar-100-binary/test.bin").read_bytes()
    images: ImagesByClass = {str(label): [] for label in range(100)}
    for record_offset in range(0, len(records), RECORD_BYTES):
        planes = [
            Image.frombytes("L", (32, 32), records[offset : offset + PLANE_BYTES])
            for offset in range(record_offset + LABEL_BYTES, record_offset + RECORD_BYTES, PLANE_BYTES)
        ]
        path = output_directory / f"{record_offset}.png"
        Image.merge("RGB", planes).save(path)
        images[str(records[record_offset + 1])].append(path)
    train = {name: paths[:60] for name, paths in images.items() if int(name) % 5 == 0}
    yield train, {name: paths[60:] for name, paths in images.items()}


def evaluate_split(split: Split, args: argparse.Namespace) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as directory:
        for subset, images in zip(["train", "test"], split):
            for name, paths in images.items():
                Path(directory, subset, name).mkdir(parents=True)
                for path in paths:
                    Path(directory, subset, name, path.name).symlink_to(path.resolve())
        model_path = f"{directory}/model.cssr"
        options = ["-o", model_path, "--backbone", args.backbone, "--seed", args.seed]
        subprocess.run([args.cssr, "fit", f"{directory}/train", *options], check=True, stdout=subprocess.DEVNULL)
        output = subprocess.check_output([args.cssr, "eval", model_path, f"{directory}/test", "--json"])
        result: dict[str, Any] = json.loads(output)
        return result


def summarize_results(results: list[dict[str, Any]]) -> dict[str, float]:
    """Averages each metric over the splits, in percent."""

    def average_percent(fractions: Iterator[float]) -> float:
        return 100 * statistics.fmean(fractions)

    baseline_aurocs = {
        name: average_percent(result["baselines"][name]["auroc"] for result in results)
        for name in results[0]["baselines"]
    }
    auroc = average_percent(result["auroc"] for result in results)
    return baseline_aurocs | {
        "cssr": auroc,
        "lead": auroc - max(baseline_aurocs.values()),
        "accuracy": average_percent(result["closed_accuracy"] for result in results),
        "probe's accuracy": average_percent(result["baselines"]["energy"]["closed_accuracy"] for result in results),
        "known accepted": average_percent(result["known_accepted"] for result in results),
        "unknown rejected": average_percent(result["unknown_rejected"] for result in results),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--cssr", default="cssr")
    parser.add_argument("--backbone", default="dinov2-small")
    parser.add_argument("--seed", default="0")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        datasets = {
            "TrashNet 4/2": generate_trashnet_splits(args.data),
            "CIFAR-10 6/4": generate_cifar10_splits(args.data),
            "CIFAR-100 20/80": generate_cifar100_splits(args.data, Path(directory)),
        }
        columns = [summarize_results([evaluate_split(split, args) for split in splits]) for splits in datasets.values()]
    print("| % |", " | ".join(datasets), "| Mean |\n|---|--:|--:|--:|--:|")
    for metric in columns[0]:
        values = [column[metric] for column in columns]
        print(f"| {metric} |", " | ".join(f"{value:.2f}" for value in [*values, statistics.fmean(values)]), "|")


if __name__ == "__main__":
    main()
