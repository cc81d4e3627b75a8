#!/usr/bin/env python3
"""Runs the kernel benchmarks and their PyTorch counterparts in sequence, and prints one table.

    python benches/compare.py [--device cpu|cuda|wgpu|cuda,wgpu] [--shape cifar,64x384x7x7x12x48] [--op gram,fit]

Requires `torch` and, for `--metrics`, `scikit-learn`. A ratio is PyTorch's best time divided by ours.
On a GPU, the `queued` columns are the time per call with 20 calls per synchronisation.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from torch_peer import SHAPES, parse_shape

BENCHES_DIRECTORY = Path(__file__).resolve().parent
BASELINE_SHAPES = "200x16x1x1,10000x384x20x1,10000x384x20x1024,100000x384x200x4096,10000x2048x1000x64"
Times = dict[str, float]  # Milliseconds, by benchmark id or by form.


def create_bench_command(bench: str, *cargo_options: str) -> list[str]:
    return ["cargo", "bench", "--workspace", "--bench", bench, *cargo_options, "--"]


def run_criterion(command: list[str], pattern: str, variables: dict[str, str]) -> Times:
    """Runs a criterion benchmark, and returns the median time of each id that matches `pattern`."""
    with tempfile.TemporaryDirectory() as directory:
        environment = os.environ | variables | {"CRITERION_HOME": directory}
        subprocess.run(
            [*command, pattern], env=environment, cwd=BENCHES_DIRECTORY.parent, stdout=sys.stderr, check=True
        )
        return {
            "/".join(path.parts[-4:-2]): json.loads(path.read_text())["median"]["point_estimate"] / 1e6
            for path in Path(directory).glob("*/*/new/estimates.json")
        }


def run_kernel_benchmarks(args: argparse.Namespace, pattern: str, device: str, form: str) -> Times:
    features = [] if args.device == "cpu" else ["--features", args.device]
    command = [args.binary, "--bench"] if args.binary else create_bench_command("kernels", *features)
    variables = {"CSSR_DEVICE": device, "CSSR_BENCH_SHAPES": args.shape, "CSSR_BENCH_FORM": form}
    return run_criterion([*command, "--measurement-time", args.seconds], pattern, variables)


def run_peer(script: str, device: str, *options: str) -> dict[str, Times]:
    """Runs a PyTorch script, and returns the time of each form by benchmark id."""
    with tempfile.TemporaryDirectory() as directory:
        output_path = Path(directory) / "peer.json"
        command = [sys.executable, str(BENCHES_DIRECTORY / script), "--device", "cpu" if device == "cpu" else "cuda"]
        subprocess.run([*command, *options, "--json", str(output_path)], stdout=sys.stderr, check=True)
        results: dict[str, Times] = json.loads(output_path.read_text())
        return results


def select_form(results: dict[str, Times], form: str) -> Times:
    return {benchmark_id: times[form] for benchmark_id, times in results.items()}


def compute_ratios(peer_times: Times, our_times: Times) -> dict[str, float]:
    return {benchmark_id: peer_time / our_times[benchmark_id] for benchmark_id, peer_time in peer_times.items()}


def compute_roofline_ms(benchmark_id: str, flops_per_second: float, bytes_per_second: float) -> float:
    """Computes a lower bound on the time, from the arithmetic and the compulsory memory traffic."""
    op, shape = benchmark_id.replace("-default", "").split("/")
    batch_size, channels, height, width, class_count, latent = parse_shape(shape)
    pixel_count = batch_size * height * width
    triangle_size = channels * (channels + 1) / 2
    head_flops = 4 * pixel_count * class_count * channels * latent
    gram_flops = 2 * pixel_count * triangle_size
    feature_elements = pixel_count * channels
    weight_elements = 2 * class_count * channels * latent
    # Only the templates of the classes in a random batch are accessed.
    template_elements = class_count * (1 - (1 - 1 / class_count) ** batch_size) * triangle_size
    flops, element_count = {
        "errors": (head_flops, feature_elements + weight_elements + pixel_count * class_count),
        "train": (3 * head_flops, 2 * (feature_elements + weight_elements)),
        "gram": (gram_flops, feature_elements + template_elements),
        "fit": (gram_flops, feature_elements + 2 * template_elements),
        "predict": (head_flops + gram_flops, feature_elements + weight_elements + template_elements),
    }[op]
    return 1e3 * max(flops / flops_per_second, 4 * element_count / bytes_per_second)


def print_table(columns: dict[str, dict[str, float]]) -> None:
    """Prints a row for each id in the first column, and a summary of each column whose name ends in `ratio`."""

    def format_cell(name: str, value: float) -> str:
        return f"{value:.2f}×" if name.endswith("ratio") else f"{value:.{3 if value < 10 else 1}f}"

    print("| ms |", " | ".join(columns), "|\n|---|" + "--:|" * len(columns))
    for benchmark_id in next(iter(columns.values())):
        cells = [format_cell(name, column[benchmark_id]) for name, column in columns.items()]
        print(f"| {benchmark_id} |", " | ".join(cells), "|")
    for name, column in columns.items():
        if name.endswith("ratio"):
            mean = statistics.geometric_mean(column.values())
            lowest_id = min(column, key=column.__getitem__)
            print(f"\n{name}: geometric mean {mean:.2f}×, lowest {column[lowest_id]:.2f}× at {lowest_id}")


def compare_training(args: argparse.Namespace) -> None:
    columns = {"PyTorch": select_form(run_peer("torch_training.py", args.device), "best")}
    for device in args.device.split(","):
        columns[device] = run_kernel_benchmarks(args, "^step/", device, "fused")
        columns[f"{device} ratio"] = compute_ratios(columns["PyTorch"], columns[device])
    print_table(columns)


def compare_kernels(args: argparse.Namespace) -> None:
    pattern = f"^({args.op.replace(',', '|')})(-default)?/"
    peer_results = run_peer("torch_peer.py", args.device, "--shape", args.shape, "--op", args.op)
    # The defaults are timed against the peer's implementation of the paper.
    peer_results |= {
        benchmark_id.replace("/", "-default/"): times
        for benchmark_id, times in peer_results.items()
        if benchmark_id.startswith(("train/", "predict/"))
    }
    columns = {"PyTorch": select_form(peer_results, "best")}
    if args.device != "cpu":
        columns["PyTorch queued"] = select_form(peer_results, "queued")
    for device in args.device.split(","):
        columns[device] = run_kernel_benchmarks(args, pattern, device, "fused")
        columns[f"{device} ratio"] = compute_ratios(columns["PyTorch"], columns[device])
        if device != "cpu":
            queued_times = run_kernel_benchmarks(args, pattern, device, "queued")
            columns[f"{device} queued"] = queued_times
            columns[f"{device} queued ratio"] = compute_ratios(columns["PyTorch queued"], queued_times)
        if args.portable:
            columns[f"{device} portable"] = run_kernel_benchmarks(args, pattern, device, "portable")
    if args.peak:
        gigaflops_per_second, gigabytes_per_second = args.peak
        columns["roofline"] = {
            benchmark_id: compute_roofline_ms(benchmark_id, gigaflops_per_second * 1e9, gigabytes_per_second * 1e9)
            for benchmark_id in peer_results
        }
    print_table(columns)


def compare_frozen(bench: str, shapes: str | None) -> None:
    peer_results = run_peer("torch_frozen.py", "cpu", *(["--shape", shapes] if shapes else []))
    command = [*create_bench_command(bench), "--warm-up-time=0.3", "--measurement-time=1"]
    our_times = run_criterion(command, "/" if shapes else "^embed/", {"CSSR_BENCH_SHAPES": shapes or ""})
    peer_times = select_form(peer_results, "best")
    columns = {"peer": peer_times, "ours": our_times, "ratio": compute_ratios(peer_times, our_times)}
    if not shapes:
        columns["bf16 peer"] = select_form(peer_results, "bf16")
    print_table(columns)


def compare_metrics() -> None:
    import numpy as np
    from sklearn.metrics import roc_auc_score

    our_times = run_criterion(create_bench_command("metrics"), "metrics", {})
    rng = np.random.default_rng(0)
    is_known = rng.integers(10, size=10_000_000) < 6
    scores = rng.random(len(is_known)) + 0.3 * is_known
    durations_ms = []
    for _ in range(3):
        start = time.perf_counter()
        roc_auc_score(is_known, scores)
        durations_ms.append(1e3 * (time.perf_counter() - start))
    peer_times = dict.fromkeys(our_times, statistics.median(durations_ms))
    print_table({"roc_auc_score": peer_times, "all metrics": our_times, "ratio": compute_ratios(peer_times, our_times)})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda", "wgpu", "cuda,wgpu"])
    parser.add_argument("--shape", default=",".join(SHAPES))
    parser.add_argument("--op", default="errors,train,gram,fit,predict")
    parser.add_argument("--seconds", default="1", help="the measurement time of each of our benchmarks")
    parser.add_argument("--binary", help="a prebuilt `kernels` benchmark to run instead of cargo")
    parser.add_argument("--portable", action="store_true", help="also time the portable definitions")
    parser.add_argument("--peak", nargs=2, type=float, metavar=("GFLOP/S", "GB/S"), help="add the roofline bounds")
    parser.add_argument("--metrics", action="store_true", help="time the metrics against scikit-learn instead")
    parser.add_argument("--training", action="store_true", help="time a training step of two backbones instead")
    parser.add_argument("--backbones", action="store_true", help="time the pretrained backbones instead")
    parser.add_argument("--baselines", nargs="?", const=BASELINE_SHAPES, help="time k-NN and Mahalanobis instead")
    args = parser.parse_args()
    if args.backbones or args.baselines:
        compare_frozen("embeddings" if args.baselines else "backbones", args.baselines)
    elif args.metrics:
        compare_metrics()
    elif args.training:
        compare_training(args)
    else:
        compare_kernels(args)


if __name__ == "__main__":
    main()
