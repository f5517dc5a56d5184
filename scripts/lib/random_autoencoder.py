"""An autoencoder of Stable Diffusion's shape with random weights, for machines with no network."""

import json
import struct
from collections.abc import Iterator
from pathlib import Path

import numpy as np

WIDTHS = (128, 256, 512, 512)
LATENT_CHANNELS = 4
# A layer's name, and the shape of its weight. One with a single axis is a norm.
Layers = Iterator[tuple[str, tuple[int, ...]]]


def residual(name: str, inputs: int, outputs: int) -> Layers:
    yield f"{name}.norm1", (inputs,)
    yield f"{name}.conv1", (outputs, inputs, 3, 3)
    yield f"{name}.norm2", (outputs,)
    yield f"{name}.conv2", (outputs, outputs, 3, 3)
    if inputs != outputs:
        yield f"{name}.conv_shortcut", (outputs, inputs, 1, 1)


def half(name: str, way: str, widths: tuple[int, ...], depth: int, ends: tuple[int, int]) -> Layers:
    width, inner = widths[0], max(widths)
    yield f"{name}.conv_in", (width, ends[0], 3, 3)
    for level, outputs in enumerate(widths):
        for block in range(depth):
            yield from residual(f"{name}.{way}_blocks.{level}.resnets.{block}", width, outputs)
            width = outputs
        if level + 1 < len(widths):
            yield f"{name}.{way}_blocks.{level}.{way}samplers.0.conv", (width, width, 3, 3)
    for block in range(2):
        yield from residual(f"{name}.mid_block.resnets.{block}", inner, inner)
    yield f"{name}.mid_block.attentions.0.group_norm", (inner,)
    for projection in ("to_q", "to_k", "to_v", "to_out.0"):
        yield f"{name}.mid_block.attentions.0.{projection}", (inner, inner)
    yield f"{name}.conv_norm_out", (width,)
    yield f"{name}.conv_out", (ends[1], width, 3, 3)


def layers() -> Layers:
    yield from half("encoder", "down", WIDTHS, 2, (3, 2 * LATENT_CHANNELS))
    yield "quant_conv", (2 * LATENT_CHANNELS, 2 * LATENT_CHANNELS, 1, 1)
    yield "post_quant_conv", (LATENT_CHANNELS, LATENT_CHANNELS, 1, 1)
    yield from half("decoder", "up", WIDTHS[::-1], 3, (LATENT_CHANNELS, 3))


def write_autoencoder(folder: Path) -> None:
    config = {
        "_class_name": "AutoencoderKL",
        "block_out_channels": WIDTHS,
        "down_block_types": ["DownEncoderBlock2D"] * len(WIDTHS),
        "up_block_types": ["UpDecoderBlock2D"] * len(WIDTHS),
        "layers_per_block": 2,
        "latent_channels": LATENT_CHANNELS,
        "scaling_factor": 1.0,
    }
    random = np.random.default_rng(0)
    tensors = {}
    for name, shape in layers():
        weight = random.uniform(-1, 1, shape) / np.sqrt(np.prod(shape[1:]))
        tensors[f"{name}.weight"] = (weight if len(shape) > 1 else 1 + weight / 4).astype("<f4")
        tensors[f"{name}.bias"] = random.uniform(-0.1, 0.1, shape[0]).astype("<f4")
    header, end = {}, 0
    for name, values in tensors.items():
        offsets = [end, end := end + values.nbytes]
        header[name] = {"dtype": "F32", "shape": values.shape, "data_offsets": offsets}
    text = json.dumps(header).encode()
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    with open(folder / "diffusion_pytorch_model.safetensors", "wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        file.writelines(values.tobytes() for values in tensors.values())
