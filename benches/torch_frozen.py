#!/usr/bin/env python3
"""Times the PyTorch counterparts of `benches/embeddings.rs` (with --shape) or `benches/backbones.rs` (without).

`best` is the fastest form in float32. Requires torch, pytorch-ood, scikit-learn, timm and transformers.
"""

import argparse
import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.fx.experimental.optimization import fuse
from torch.nn.functional import normalize
from torch_peer import Routine, disable_malloc_trimming, measure_median_ms

Cases = Iterator[tuple[str, dict[str, Routine]]]  # A benchmark id, and its routines by form.


def generate_baseline_cases(shape: str) -> Cases:
    from pytorch_ood.detector import KNN, RMD, Mahalanobis

    sample_count, channels, class_count, batch_size = map(int, shape.split("x"))
    embeddings = torch.randn(sample_count, channels)
    labels = torch.arange(sample_count) % class_count
    queries = torch.randn(batch_size, channels)
    bank = normalize(embeddings)

    def score_knn_by_matmul() -> Tensor:
        return (2 - 2 * (normalize(queries) @ bank.T).topk(10).values[:, -1]).sqrt()

    for name, detector in {"knn": KNN(None, k=10), "mahalanobis": Mahalanobis(None), "rmds": RMD(None)}.items():
        yield f"{name}-fit/{shape}", {"pytorch-ood": partial(detector.fit_features, embeddings, labels)}
        forms: dict[str, Routine] = {"pytorch-ood": partial(detector.predict_features, queries)}
        if name == "knn":
            forms["matmul"] = score_knn_by_matmul
        yield f"{name}/{shape}", forms


def generate_backbone_cases() -> Cases:
    import timm
    from transformers import AutoModel

    def forward_in_bf16(model: nn.Module, images: Tensor) -> None:
        with torch.autocast("cpu", torch.bfloat16):
            model(images)

    for name in ["dinov2-small", "resnet18", "resnet50"]:
        if name == "dinov2-small":
            model = AutoModel.from_pretrained("facebook/dinov2-small").eval()
        else:
            model = fuse(timm.create_model(f"{name}.a1_in1k", pretrained=True, num_classes=0).eval())
        model = model.to(memory_format=torch.channels_last)
        for batch_size in [1, 8]:
            images = torch.randn(batch_size, 3, 224, 224).contiguous(memory_format=torch.channels_last)
            forms: dict[str, Routine] = {
                "eager": partial(model, images),
                "bf16": partial(forward_in_bf16, model, images),
            }
            yield f"embed/{name}-{batch_size}", forms


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", default="cpu", choices=["cpu"])
    parser.add_argument("--shape")
    parser.add_argument("--json", type=Path)
    args = parser.parse_args()
    disable_malloc_trimming()
    results = {}
    with torch.inference_mode():
        for cases in map(generate_baseline_cases, args.shape.split(",")) if args.shape else [generate_backbone_cases()]:
            for benchmark_id, forms in cases:
                times = {form: measure_median_ms(routine, "cpu", seconds=0.5) for form, routine in forms.items()}
                results[benchmark_id] = times | {"best": min(ms for form, ms in times.items() if form != "bf16")}
                print(benchmark_id, *(f"{form}={ms:.3f}ms" for form, ms in times.items()), flush=True)
    if args.json:
        args.json.write_text(json.dumps(results))


if __name__ == "__main__":
    main()
