#!/usr/bin/env python3
"""Times `cssr embed` against PyTorch and ONNX Runtime, from files to embeddings.

    python benches/encoders.py [--cssr target/release/cssr] [--images DIRECTORY...] [--texts FILE.txt]

Our time is that of the whole process. A peer's excludes its start-up, and is the better of two schedules: one
call at a time on all cores, or one single-threaded call per core. Peers decode JPEGs at a reduced size too.
Requires torch, timm, transformers, sentence-transformers, onnx, onnxscript and onnxruntime.
"""

import argparse
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import timm
import torch
from compare import create_bench_command, run_criterion
from PIL import Image
from sentence_transformers import SentenceTransformer
from torch.fx.experimental.optimization import fuse
from torch_peer import disable_malloc_trimming, measure_median_ms
from transformers import AutoModel

CORE_COUNT = len(os.sched_getaffinity(0))
IMAGE_BATCH_SIZE = 4
TEXT_BATCH_SIZE = 32
QUERY = "Why has my new card not arrived yet?"  # As in backbones.rs.


def measure_best_ms(routine: Callable[[], object], repeat_count: int = 2) -> float:
    durations = []
    for _ in range(repeat_count):
        start = time.perf_counter()
        routine()
        durations.append(1e3 * (time.perf_counter() - start))
    return min(durations)


def measure_schedules(create_routine: Callable[[int], Callable[[Any], object]], batches: Sequence[Any]) -> float:
    """`create_routine` takes the number of threads that one call may use."""

    def measure_schedule(worker_count: int) -> float:
        torch.set_num_threads(CORE_COUNT // worker_count)
        routine = torch.inference_mode()(create_routine(CORE_COUNT // worker_count))
        with ThreadPoolExecutor(worker_count) as pool:
            list(pool.map(routine, batches[:worker_count]))
            return measure_best_ms(lambda: list(pool.map(routine, batches)), repeat_count=1)

    return min(map(measure_schedule, [1, CORE_COUNT]))


def create_session(path: Path, thread_count: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count
    return onnxruntime.InferenceSession(path, options)


def load_images(paths: Sequence[Path]) -> np.ndarray:
    def load_image(path: Path) -> np.ndarray:
        with Image.open(path) as image:
            image.draft("RGB", (224, 224))
            return np.asarray(image.resize((224, 224), Image.Resampling.BICUBIC), np.float32)

    return (np.stack([load_image(path) for path in paths]) / 58 - 2).transpose(0, 3, 1, 2)


def measure_command(args: argparse.Namespace, scratch: Path, *arguments: str | Path) -> float:
    command = [args.cssr, "embed", *arguments, "-o", scratch / "embeddings.npz", "--no-cache"]
    return measure_best_ms(partial(subprocess.run, command, check=True, stdout=subprocess.DEVNULL))


def print_row(name: str, peer_times: Sequence[float], our_time: float, sample_count: int) -> None:
    cells = [f"{ms / sample_count:.3g}" for ms in [*peer_times, our_time]]
    print(f"| {name} |", " | ".join(cells), f"| {min(peer_times) / our_time:.2f}× |", flush=True)


def compare_images(name: str, args: argparse.Namespace, scratch: Path) -> None:
    if name == "dinov2-small":
        model = AutoModel.from_pretrained("facebook/dinov2-small").eval()
    else:
        model = fuse(timm.create_model(f"{name}.a1_in1k", pretrained=True, num_classes=0).eval())
    onnx_path = scratch / f"{name}.onnx"
    example = torch.zeros(IMAGE_BATCH_SIZE, 3, 224, 224)
    torch.onnx.export(model, (example,), onnx_path, input_names=["images"], verbose=False)
    model = model.to(memory_format=torch.channels_last)

    def embed_with_torch(paths: Sequence[Path]) -> None:
        with torch.autocast("cpu", torch.bfloat16, enabled=torch.cpu._is_avx512_bf16_supported()):
            model(torch.from_numpy(load_images(paths)))

    def create_onnx_routine(thread_count: int) -> Callable[[Sequence[Path]], object]:
        session = create_session(onnx_path, thread_count)
        return lambda paths: session.run(None, {"images": np.ascontiguousarray(load_images(paths))})

    for directory in args.images:
        paths = sorted(directory.iterdir())
        assert len(paths) % IMAGE_BATCH_SIZE == 0, f"{directory} must hold a multiple of {IMAGE_BATCH_SIZE} images"
        batches = [paths[start : start + IMAGE_BATCH_SIZE] for start in range(0, len(paths), IMAGE_BATCH_SIZE)]
        peer_times = [
            measure_schedules(create, batches) for create in [lambda _: embed_with_torch, create_onnx_routine]
        ]
        our_time = measure_command(args, scratch, directory, "--backbone", name)
        print_row(f"{name}, {directory.name}", peer_times, our_time, len(paths))


def compare_texts(args: argparse.Namespace, scratch: Path) -> None:
    from huggingface_hub import hf_hub_download

    model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")
    onnx_path = Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))

    def create_onnx_routine(thread_count: int) -> Callable[[list[str]], object]:
        session = create_session(onnx_path, thread_count)
        return lambda texts: session.run(None, dict(model.tokenizer(texts, padding=True, return_tensors="np")))

    torch.set_num_threads(CORE_COUNT)
    routines = [model.encode, create_onnx_routine(CORE_COUNT)]
    peer_times = [measure_median_ms(partial(routine, [QUERY]), "cpu", seconds=1) for routine in routines]
    del routines
    print_row("One query", peer_times, run_criterion(create_bench_command("backbones"), "^text/", {})["text/query"], 1)

    texts = sorted(args.texts.read_text().splitlines(), key=lambda text: len(model.tokenizer.tokenize(text)))
    batches = [texts[start : start + TEXT_BATCH_SIZE] for start in range(0, len(texts), TEXT_BATCH_SIZE)]
    peer_times = [measure_schedules(create, batches) for create in [lambda _: model.encode, create_onnx_routine]]
    print_row(f"{len(texts)} queries", peer_times, measure_command(args, scratch, args.texts), len(texts))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--cssr", default="target/release/cssr")
    parser.add_argument("--images", nargs="+", type=Path, default=[])
    parser.add_argument("--backbones", default="dinov2-small,resnet18,resnet50")
    parser.add_argument("--texts", type=Path)
    args = parser.parse_args()
    disable_malloc_trimming()
    print("| ms per sample | PyTorch | ONNX Runtime | cssr | Ratio |\n|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        for name in args.backbones.split(",") if args.images else []:
            compare_images(name, args, Path(scratch))
        if args.texts:
            compare_texts(args, Path(scratch))


if __name__ == "__main__":
    main()
