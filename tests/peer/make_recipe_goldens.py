"""Writes PyTorch's results for the parts of a recipe, for flow sampling and for the distances.

    pip install torch diffusers transformers scipy pillow
    python tests/peer/make_recipe_goldens.py

It replaces tests/golden/recipe, tests/golden/dinov2 and tests/golden/cases/flow-guided.
"""

import json
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import scipy.linalg
import torch
from diffusers import (
    DDPMPipeline,
    DDPMScheduler,
    FlowMatchEulerDiscreteScheduler,
    UNet2DModel,
)
from diffusers.training_utils import compute_snr
from PIL import Image
from safetensors.torch import save_file
from torch.optim import lr_scheduler
from transformers import Dinov2Config, Dinov2Model

GOLDEN = Path(__file__).resolve().parents[1] / "golden"
Tensors = dict[str, torch.Tensor]

# tests/models/optimisers_test.cpp repeats these.
SHAPES = {
    "first": (4, 6),
    "tall": (24, 8),
    "also_tall": (24, 8),
    "wide": (8, 20),
    "filter": (6, 3, 3, 4),
    "odd": (5, 7),
    "bias": (9,),
}
STEPS, DECAY_START, RATE, MUON_RATE, WEIGHT_DECAY, MAX_NORM = 6, 2, 0.01, 0.03, 2.0, 28.0


def save(tensors: Tensors, path: Path) -> None:
    path.parent.mkdir(exist_ok=True)
    save_file({name: t.detach().float().contiguous() for name, t in tensors.items()}, path)


def optimise(given: Tensors, with_muon: bool) -> Tensors:
    """AdamW under a cosine decay, or Muon beside AdamW under a linear one."""
    weights = {
        name: torch.nn.Parameter(given[f"start.{name}"].double().flatten(min(1, len(shape) - 1)))
        for name, shape in SHAPES.items()
    }
    inner = [w for name, w in weights.items() if name not in ("first", "bias")]
    decayed = [weights["first"]] + ([] if with_muon else inner)
    groups = [{"params": decayed}, {"params": [weights["bias"]], "weight_decay": 0}]
    optimisers = [torch.optim.AdamW(groups, RATE, weight_decay=WEIGHT_DECAY)]
    if with_muon:
        optimisers.append(torch.optim.Muon(inner, MUON_RATE, weight_decay=WEIGHT_DECAY))
    length = STEPS - DECAY_START
    decays = [
        lr_scheduler.LinearLR(o, 1, 0, length)
        if with_muon
        else lr_scheduler.CosineAnnealingLR(o, length)
        for o in optimisers
    ]
    for step in range(STEPS):
        for name, weight in weights.items():
            weight.grad = given[f"gradients.{name}"][step].double().view_as(weight)
        torch.nn.utils.clip_grad_norm_(weights.values(), MAX_NORM)
        for optimiser, decay in zip(optimisers, decays, strict=True):
            optimiser.step()
            if step >= DECAY_START:
                decay.step()
    return dict(weights)


def optimiser_results() -> Tensors:
    given = {f"start.{name}": 0.02 * torch.randn(shape) for name, shape in SHAPES.items()}
    given |= {f"gradients.{name}": torch.randn(STEPS, *shape) for name, shape in SHAPES.items()}
    runs = {"adamw": optimise(given, False), "muon_in_bf16": optimise(given, True)}
    with mock.patch("torch.bfloat16", torch.float64):  # the same code, without its rounding
        with mock.patch.object(torch.Tensor, "bfloat16", torch.Tensor.clone):
            runs["muon"] = optimise(given, True)
    return given | {f"{run}.{name}": w for run, ws in runs.items() for name, w in ws.items()}


def weighting_results() -> Tensors:
    """For 50 cosine timesteps: min-SNR's weights at 2.5, and how often N(-0.4, 0.9²) gives each."""
    snr = compute_snr(DDPMScheduler(50, beta_schedule="squaredcos_cap_v2"), torch.arange(50))
    drawn = -0.4 + 0.9 * torch.randn(4_000_000)
    nearest = torch.cat([(p[:, None] + snr.log() / 2).abs().argmin(1) for p in drawn.split(10**5)])
    return {
        "min_snr.eps": snr.clamp(max=2.5) / snr,
        "min_snr.v": snr.clamp(max=2.5) / (snr + 1),
        "share_of_t": nearest.bincount(minlength=50) / len(drawn),
    }


def write_flow_case() -> None:
    case = GOLDEN / "cases" / "flow-guided"
    shutil.rmtree(case, ignore_errors=True)
    blocks = {"down_block_types": ["DownBlock2D"] * 2, "up_block_types": ["UpBlock2D"] * 2}
    sizes = {"block_out_channels": (8, 8), "layers_per_block": 1, "norm_num_groups": 4}
    unet = UNet2DModel(8, num_class_embeds=4, **blocks, **sizes)
    scheduler = FlowMatchEulerDiscreteScheduler(shift=3.0)
    DDPMPipeline(unet, scheduler).save_pretrained(case / "model")
    x = torch.randn(2, 3, 8, 8)
    np.save(case / "noise.npy", x.numpy())
    scheduler.set_timesteps(5)
    for t in scheduler.timesteps:
        labelled, plain = (unet(x, t, torch.tensor([row] * 2)).sample for row in (1, 3))
        x = scheduler.step(plain + 3 * (labelled - plain), t, x).prev_sample
    np.save(case / "expected.npy", x.detach().numpy())
    (case / "flags.txt").write_text("--steps 5 --label 1 --guidance 3\n")


def dinov2_features(network: Dinov2Model, images: np.ndarray) -> np.ndarray:
    """As dgm-eval takes them, with the original DINOv2's resizing of the positions."""

    def positions(tokens: torch.Tensor, *_: int) -> torch.Tensor:
        stored = network.embeddings.position_embeddings
        side, wanted = int((stored.shape[1] - 1) ** 0.5), int((tokens.shape[1] - 1) ** 0.5)
        grid = stored[:, 1:].unflatten(1, (side, side)).permute(0, 3, 1, 2)
        scale = (wanted + 0.1) / side
        grid = torch.nn.functional.interpolate(grid, scale_factor=scale, mode="bicubic")
        return torch.cat([stored[:, :1], grid.flatten(2).transpose(1, 2)], 1)

    resized = [Image.fromarray(i).convert("RGB").resize((224, 224), Image.BICUBIC) for i in images]
    x = (np.stack(resized) / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    with (
        torch.no_grad(),
        mock.patch.object(network.embeddings, "interpolate_pos_encoding", positions),
    ):
        return network(torch.tensor(x).permute(0, 3, 1, 2).to(network.dtype)).pooler_output.numpy()


def distances(real: np.ndarray, drawn: np.ndarray) -> dict[str, float]:
    """For equal counts of at most 1,000, where the kernel distance needs no subsets."""
    one, other = np.cov(real.T), np.cov(drawn.T)
    spread = np.trace(one + other - 2 * scipy.linalg.sqrtm(one @ other).real)
    apart = ~np.eye(len(real), dtype=bool)

    def kernel(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return (a @ b.T / a.shape[1] + 1) ** 3

    def inside(points: np.ndarray, balls: np.ndarray) -> float:
        p, b = torch.tensor(points), torch.tensor(balls)
        radii = torch.cdist(b, b).kthvalue(6).values
        return (torch.cdist(p, b) < radii).any(1).double().mean().item()

    within = kernel(real, real)[apart].mean() + kernel(drawn, drawn)[apart].mean()
    return {
        "fd": np.sum((real.mean(0) - drawn.mean(0)) ** 2) + spread,
        "kd": within - 2 * kernel(real, drawn).mean(),
        "precision": inside(drawn, real),
        "recall": inside(real, drawn),
    }


def write_dinov2() -> None:
    folder = GOLDEN / "dinov2"
    sizes = {"hidden_size": 12, "num_hidden_layers": 2, "num_attention_heads": 2}
    network = Dinov2Model(Dinov2Config(patch_size=28, image_size=308, **sizes)).eval()
    for name, weight in network.named_parameters():
        deviation = 0.03 if "patch_embeddings" in name else 0.4
        weight.data = deviation * torch.randn(weight.shape) + float("norm" in name)
    network.half().save_pretrained(folder)
    random = np.random.default_rng(0)

    def images(shift: int) -> np.ndarray:  # over one tile of 256, and not square
        colours = random.integers(shift, 150, (270, 1, 1, 3))
        return (colours + random.integers(0, 106, (270, 5, 4, 3))).astype(np.uint8)

    sets = {"real": images(0), "drawn": images(50)}
    features = {name: dinov2_features(network.double(), pixels) for name, pixels in sets.items()}
    for name, pixels in sets.items():
        np.save(folder / f"{name}.npy", pixels)
    expected = distances(features["real"], features["drawn"])
    expected["first_features"] = features["real"][:3].flatten().tolist()
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")


def main() -> None:
    torch.manual_seed(0)
    save(optimiser_results() | weighting_results(), GOLDEN / "recipe" / "expected.safetensors")
    write_flow_case()
    write_dinov2()


if __name__ == "__main__":
    main()
