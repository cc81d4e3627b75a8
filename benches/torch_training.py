#!/usr/bin/env python3
"""Times a backbone's forward and backward pass on 128 images of 32×32 in PyTorch.

    python torch_training.py [--device cuda] [--network small,wrn-40-4] [--json OUT]

`best` is the faster of the two memory formats, in float32 on a CPU and under bf16 autocast on CUDA.
"""

import argparse
import json
from pathlib import Path

import torch
from torch import Tensor, nn
from torch_peer import disable_malloc_trimming, measure_median_ms

MEMORY_FORMATS = [torch.contiguous_format, torch.channels_last]


def create_norm_activation(channels: int) -> nn.Module:
    return nn.Sequential(nn.BatchNorm2d(channels), nn.LeakyReLU(0.1, inplace=True))


def create_convolution(in_channels: int, out_channels: int, kernel_size: int = 3, stride: int = 1) -> nn.Module:
    return nn.Conv2d(in_channels, out_channels, kernel_size, stride, kernel_size // 2, bias=False)


class WideBlock(nn.Module):
    def __init__(self, in_channels: int, out_channels: int, stride: int) -> None:
        super().__init__()
        self.pre_activation = create_norm_activation(in_channels)
        self.branch = nn.Sequential(
            create_convolution(in_channels, out_channels, 3, stride),
            create_norm_activation(out_channels),
            create_convolution(out_channels, out_channels),
        )
        self.shortcut = (
            create_convolution(in_channels, out_channels, 1, stride) if in_channels != out_channels else None
        )

    def forward(self, maps: Tensor) -> Tensor:
        activated = self.pre_activation(maps)
        return self.branch(activated) + (self.shortcut(activated) if self.shortcut else maps)


def create_network(name: str) -> nn.Module:
    layers: list[nn.Module] = []
    if name == "small":
        for in_channels, channels in [(3, 32), (64, 64), (128, 128)]:
            layers += [create_convolution(in_channels, channels), create_norm_activation(channels)]
            layers += [
                create_convolution(channels, 2 * channels),
                create_norm_activation(2 * channels),
                nn.MaxPool2d(2),
            ]
        return nn.Sequential(*layers)
    for in_channels, channels, stride in [(16, 64, 1), (64, 128, 2), (128, 256, 2)]:
        layers += [WideBlock(in_channels, channels, stride), *(WideBlock(channels, channels, 1) for _ in range(5))]
    return nn.Sequential(create_convolution(3, 16), *layers, create_norm_activation(256))


def measure_step_ms(name: str, device: str, memory_format: torch.memory_format) -> float:
    model = create_network(name).to(device, memory_format=memory_format)  # type: ignore[call-overload]
    images = torch.randn(128, 3, 32, 32, device=device).contiguous(memory_format=memory_format)

    def run_step() -> None:
        with torch.autocast(device, torch.bfloat16, enabled=device == "cuda"):
            loss = model(images).float().mean()
        torch.autograd.grad(loss, list(model.parameters()))

    return measure_median_ms(run_step, device)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--network", default="small,wrn-40-4")
    parser.add_argument("--json", type=Path)
    args = parser.parse_args()
    torch.backends.cudnn.benchmark = True
    disable_malloc_trimming()
    results = {}
    for name in args.network.split(","):
        best_ms = min(measure_step_ms(name, args.device, memory_format) for memory_format in MEMORY_FORMATS)
        results[f"step/{name}"] = {"best": best_ms}
        print(f"step/{name} best={best_ms:.3f}ms", flush=True)
    if args.json:
        args.json.write_text(json.dumps(results))


if __name__ == "__main__":
    main()
