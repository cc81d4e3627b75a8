"""Writes PyTorch's embeddings of a generated image, for crates/cssr-vision/tests/pretrained.rs.

Requires torch, torchvision, timm, transformers and pillow. Run it from the repository root.
"""

from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image
from safetensors.torch import save_file
from torchvision.transforms.functional import normalize, to_tensor
from transformers import AutoImageProcessor, AutoModel

FIXTURE_DIRECTORY = Path("crates/cssr-vision/tests/fixtures")


def generate_pattern(height: int, width: int) -> np.ndarray:
    """Returns a uint8 image [height, width, 3] with edges and gradients, using integer arithmetic only."""
    y, x, channel = np.indices((height, width, 3))
    return (((x * x + 2 * y * y) // 97 + 40 * ((x // 23 + y // 31) % 3) + 85 * channel) % 256).astype(np.uint8)


def main() -> None:
    image = Image.fromarray(generate_pattern(301, 417))
    input_tensor = torch.from_numpy(generate_pattern(224, 224)).permute(2, 0, 1)[None].float() / 64 - 2
    resized = to_tensor(image.resize((224, 224), Image.Resampling.BICUBIC))
    whole = normalize(resized, timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD)[None]
    expected: dict[str, torch.Tensor] = {}
    with torch.inference_mode():
        name = "facebook/dinov2-small"
        cropped = AutoImageProcessor.from_pretrained(name)(image, return_tensors="pt").pixel_values
        expected[name] = AutoModel.from_pretrained(name)(torch.cat([input_tensor, cropped, whole])).pooler_output
        for name in ["timm/resnet18.a1_in1k", "timm/resnet50.a1_in1k"]:
            model = timm.create_model(f"hf-hub:{name}", pretrained=True, num_classes=0).eval()
            cropped = timm.data.create_transform(**timm.data.resolve_model_data_config(model))(image)
            expected[name] = model(torch.cat([input_tensor, cropped[None], whole]))
    tensors = {name: embeddings.contiguous() for name, embeddings in expected.items()}
    save_file(tensors, FIXTURE_DIRECTORY / "embeddings.safetensors")


if __name__ == "__main__":
    main()
