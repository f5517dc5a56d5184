"""Writes the float64 PyTorch results that tests/models/unet_test.cpp compares with.

    pip install torch diffusers
    python tests/peer/make_goldens.py

It replaces tests/golden/configs and tests/golden/training. Each folder there is a flat diffusers
pipeline with random weights, and an expected.safetensors with inputs and results. Images are
stored channels last, and integers as floats. It also writes the config that diffusers takes for
its default.
"""

import json
import random
import shutil
from pathlib import Path
from typing import Any

import torch
from diffusers import UNet2DModel
from safetensors.torch import save_file

GOLDEN = Path(__file__).resolve().parents[1] / "golden"
CONFIG_COUNT = 12

Config = dict[str, Any]
Tensors = dict[str, torch.Tensor]

# Each value is dealt to at least one config. Capitals are choices that are not config keys.
CHOICES: dict[str, list[Any]] = {
    "WIDTHS_AND_GROUPS": [((8, 16), 4), ((9, 12), 3), ((8, 8, 8), 2), ((8, 12), 1), ((16,), 8)],
    "ATTENTION": ["everywhere", "down", "up", "everywhere", "nowhere"],
    "VARIANCE": ["fixed_small", "fixed_small", "learned_range"],
    "FILE": ["fp32", "fp16", "bf16", "fp16 variant", "bf16 shards", "fp16 variant shards"],
    "sample_size": [8, (4, 12), (12, 8)],
    "in_channels": [3, 1, 4],
    "layers_per_block": [1, 1, 1, 2],
    "center_input_sample": [False, True],
    "time_embedding_dim": [None, 10, 16],
    "freq_shift": [0, 1],
    "flip_sin_to_cos": [True, False],
    "mid_block_type": ["UNetMidBlock2D"] * 4 + [None],
    "mid_block_scale_factor": [1, 1.5],
    "add_attention": [True] * 4 + [False],
    "downsample_padding": [1, 0],
    "downsample_type": ["conv", "resnet"],
    "upsample_type": ["conv", "resnet"],
    "dropout": [0.0, 0.3],
    "act_fn": ["silu", "swish"],
    "attention_head_dim": [8, None, 4, 5, 3],
    "attn_norm_num_groups": [None, None, 2, 4],
    "norm_eps": [1e-5, 1e-2],
    "resnet_time_scale_shift": ["default", "scale_shift"],
    "num_class_embeds": [None, 5],
}

# tests/models/unet_test.cpp repeats these. The epsilon is far above fp32's rounding, which Adam
# would otherwise blow up where the true gradient is zero, as it is for the keys' bias.
STEPS, LEARNING_RATE, WARMUP, MAX_NORM, EPSILON, EMA_DECAY = 5, 2e-3, 3, 0.5, 1e-4, 0.3


def deal_choices(seed: int) -> list[Config]:
    generator = random.Random(seed)
    hands: list[Config] = [{} for _ in range(CONFIG_COUNT)]
    for key, values in CHOICES.items():
        deck = (values * CONFIG_COUNT)[:CONFIG_COUNT]
        generator.shuffle(deck)
        for hand, value in zip(hands, deck, strict=True):
            hand[key] = value
    return hands


def unet_config(hand: Config) -> Config:
    widths, groups = hand["WIDTHS_AND_GROUPS"]
    down = "Attn" if hand["ATTENTION"] in ("everywhere", "down") else ""
    up = "Attn" if hand["ATTENTION"] in ("everywhere", "up") else ""
    return {key: value for key, value in hand.items() if key.islower()} | {
        "block_out_channels": widths,
        "norm_num_groups": groups,
        "down_block_types": [f"{down}DownBlock2D"] * len(widths),
        "up_block_types": [f"{up}UpBlock2D"] * len(widths),
        "out_channels": hand["in_channels"] * (2 if hand["VARIANCE"] == "learned_range" else 1),
    }


def effects(hand: Config) -> dict[str, bool]:
    """Some keys matter only beside others: whether each such combination is in this hand."""
    widths, _ = hand["WIDTHS_AND_GROUPS"]
    down = len(widths) > 1 and hand["ATTENTION"] in ("everywhere", "down")
    up = len(widths) > 1 and hand["ATTENTION"] in ("everywhere", "up")
    mid = hand["mid_block_type"] is not None
    mid_attention = mid and hand["add_attention"]
    own_groups = hand["attn_norm_num_groups"] is not None
    scale_shift = hand["resnet_time_scale_shift"] == "scale_shift"
    resnet_down = hand["downsample_type"] == "resnet"
    resnet_up = hand["upsample_type"] == "resnet"
    conv_down = len(widths) > 1 and not (down and resnet_down)
    return {
        "resnet down": down and resnet_down,
        "resnet up": up and resnet_up,
        "resnet resampling with scale_shift": up and resnet_up and scale_shift,
        "plain blocks ignore downsample_type": len(widths) > 1 and not down and resnet_down,
        "plain blocks ignore upsample_type": len(widths) > 1 and not up and resnet_up,
        "no padding above": conv_down and hand["downsample_padding"] == 0,
        "mid block without attention": mid and not mid_attention,
        "mid attention without a norm": mid_attention and scale_shift and not own_groups,
        "mid norm asked for under scale_shift": mid_attention and scale_shift and own_groups,
        "mid norm with its own groups": mid_attention and not scale_shift and own_groups,
        "scaled mid attention": mid_attention and hand["mid_block_scale_factor"] != 1,
        "one head": down and hand["attention_head_dim"] is None,
        "several heads": down and hand["attention_head_dim"] == 4,
        "heads that do not fill the width": down and hand["attention_head_dim"] == 5,
    }


def hands_with_every_effect() -> list[Config]:
    for seed in range(10_000):
        hands = deal_choices(seed)
        seen = [effects(hand) for hand in hands]
        if all(any(each[name] for each in seen) for name in seen[0]):
            return hands
    raise RuntimeError("no deal has every effect: raise CONFIG_COUNT")


def random_unet(config: Config) -> UNet2DModel:
    """No weight is left at 0 or 1, where a mistake in its use would not show."""
    unet = UNet2DModel(**config).eval()
    with torch.no_grad():
        for name, weight in unet.named_parameters():
            if weight.ndim > 1:
                weight.normal_(0, weight[0].numel() ** -0.5)
            else:
                weight.normal_(1 if name.endswith("weight") else 0, 0.3)
    return unet


def save_pipeline(unet: UNet2DModel, folder: Path, file: str, variance: str) -> None:
    """Rounds the network's weights to the file's type."""
    types = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
    torch.nn.Module.to(unet, types[file[:4]])
    unet.save_pretrained(
        folder,
        variant=file[:4] if "variant" in file else None,
        max_shard_size="32KB" if "shards" in file else "1GB",
    )
    scheduler = {"_class_name": "DDPMScheduler", "variance_type": variance}
    (folder / "scheduler_config.json").write_text(json.dumps(scheduler) + "\n")


def save_expected(folder: Path, images: Tensors, others: Tensors) -> None:
    tensors = {name: image.permute(0, 2, 3, 1) for name, image in images.items()} | others
    stored = {name: tensor.detach().float().contiguous() for name, tensor in tensors.items()}
    save_file(stored, folder / "expected.safetensors")


def write_config_golden(folder: Path, hand: Config) -> None:
    unet = random_unet(unet_config(hand))
    save_pipeline(unet, folder, hand["FILE"], hand["VARIANCE"])
    size = hand["sample_size"]
    x = torch.randn(3, hand["in_channels"], *((size, size) if isinstance(size, int) else size))
    others = {"t": torch.tensor([0, 37, 999])}
    if hand["num_class_embeds"]:
        others["labels"] = torch.tensor([4, 0, 2])
    output = unet.double()(x.double(), others["t"], others.get("labels")).sample
    save_expected(folder, {"x": x, "output": output}, others)


def write_training_golden(folder: Path) -> None:
    # The up path joins 16 and 8 channels in groups of 6, one of which lies across the join. The
    # batch is just large enough for a GPU to fold the upsampling into its convolution.
    config = {
        "sample_size": 32,
        "in_channels": 1,
        "out_channels": 1,
        "block_out_channels": (8, 16),
        "down_block_types": ("DownBlock2D", "AttnDownBlock2D"),
        "up_block_types": ("UpBlock2D", "UpBlock2D"),
        "layers_per_block": 1,
        "norm_num_groups": 4,
        "time_embedding_dim": 16,
        "downsample_padding": 0,
        "num_class_embeds": 5,
    }
    unet = random_unet(config)
    save_pipeline(unet, folder, "fp16", "fixed_small")
    weights = dict(unet.double().named_parameters())
    start = {name: weight.detach().clone() for name, weight in weights.items()}
    averages = {name: weight.clone() for name, weight in start.items()}
    optimiser = torch.optim.Adam(weights.values(), eps=EPSILON)

    x = torch.randn(8, 1, 32, 32).double()
    target = (0.5 * x + torch.randn(x.shape)).float().double()
    images = {"x": x, "target": target}
    others = {"t": torch.randint(1000, (STEPS, 8)), "labels": torch.randint(4, (8,))}
    losses, norms = [], []
    for n in range(1, STEPS + 1):
        optimiser.zero_grad()
        output = unet(x, others["t"][n - 1], others["labels"]).sample
        loss = (output - target).square().mean()
        loss.backward()
        if n == 1:
            images["output"] = output
            others |= {f"gradient.{name}": w.grad.clone() for name, w in weights.items()}
        losses.append(loss.detach())
        norms.append(torch.nn.utils.clip_grad_norm_(weights.values(), MAX_NORM))
        optimiser.param_groups[0]["lr"] = LEARNING_RATE * min(1, n / WARMUP)
        optimiser.step()
        for name, weight in weights.items():
            averages[name].lerp_(weight.detach(), 1 - min(EMA_DECAY, (1 + n) / (10 + n)))
    if min(norms) <= MAX_NORM:
        raise RuntimeError("a step was not clipped: lower MAX_NORM")

    others |= {"losses": torch.stack(losses), "norms": torch.stack(norms)}
    others |= {f"change.{name}": weights[name] - start[name] for name in weights}
    others |= {f"average_change.{name}": averages[name] - start[name] for name in weights}
    save_expected(folder, images, others)


def main() -> None:
    torch.set_num_threads(1)
    for name in ("configs", "training"):
        shutil.rmtree(GOLDEN / name, ignore_errors=True)
    for index, hand in enumerate(hands_with_every_effect()):
        torch.manual_seed(index)
        write_config_golden(GOLDEN / "configs" / f"{index:02}", hand)
    torch.manual_seed(CONFIG_COUNT)
    write_training_golden(GOLDEN / "training")
    with torch.device("meta"):
        UNet2DModel().to_json_file(GOLDEN / "default-unet-config.json")


if __name__ == "__main__":
    main()
