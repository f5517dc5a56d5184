"""Writes the pipelines, and diffusers' results, that tests/apps/latent_test.cpp compares with.

    pip install torch diffusers
    python tests/peer/make_latent_goldens.py

It replaces tests/golden/latent. Each pipeline is small, has random weights, and comes with its
noise, the pictures that diffusers draws from that, and the latents that it encodes those into.
"""

import shutil
from pathlib import Path
from typing import Any

import diffusers
import numpy as np
import torch

GOLDEN = Path(__file__).resolve().parents[1] / "golden" / "latent"
STEPS, LABEL, GUIDANCE = 4, 1, 2.0
LEVELS: dict[str, Any] = {
    "block_out_channels": (4, 8),
    "down_block_types": ("DownEncoderBlock2D", "AttnDownEncoderBlock2D"),
    "up_block_types": ("AttnUpDecoderBlock2D", "UpDecoderBlock2D"),
    "norm_num_groups": 2,
    "sample_size": 8,
}


def transformer_pipeline() -> Any:
    """Its blocks' embedders differ, as those trained in diffusers do. It has a learned variance."""
    transformer = diffusers.DiTTransformer2DModel(
        num_attention_heads=2,
        attention_head_dim=4,
        in_channels=4,
        out_channels=8,
        num_layers=2,
        sample_size=4,
        num_embeds_ada_norm=3,
    )
    vae = diffusers.AutoencoderKL(scaling_factor=0.7, **LEVELS)
    vae.quant_conv.bias[4:] -= 6  # a trained one has small variances too
    scheduler = diffusers.DDIMScheduler(clip_sample=False)
    return diffusers.DiTPipeline(transformer, vae, scheduler)


def unet_pipeline() -> Any:
    unet = diffusers.UNet2DModel(
        sample_size=4,
        in_channels=2,
        out_channels=2,
        block_out_channels=(4,),
        layers_per_block=1,
        norm_num_groups=2,
        attention_head_dim=4,
        down_block_types=("DownBlock2D",),
        up_block_types=("UpBlock2D",),
    )
    vqvae = diffusers.VQModel(latent_channels=3, vq_embed_dim=2, num_vq_embeddings=32, **LEVELS)
    torch.nn.init.normal_(vqvae.quantize.embedding.weight, std=50)
    return diffusers.LDMPipeline(vqvae, unet, diffusers.DDIMScheduler(clip_sample=False))


def sampled(scheduler: Any, noise: torch.Tensor, predict: Any) -> torch.Tensor:
    scheduler.set_timesteps(STEPS)
    for t in scheduler.timesteps:
        noise = scheduler.step(predict(noise, t), t, noise).prev_sample
    return noise


def save(name: str, pipeline: Any, autoencoder: Any, channels: int, predict: Any) -> None:
    pipeline.save_pretrained(GOLDEN / name)
    scale = autoencoder.config.scaling_factor
    for side in (4, 6):  # its own size, and another
        noise = torch.randn(2, channels, side, side)
        pictures = autoencoder.decode(sampled(pipeline.scheduler, noise, predict) / scale).sample
        np.save(GOLDEN / name / f"noise-{side}.npy", noise.numpy())
        np.save(GOLDEN / name / f"pictures-{side}.npy", pictures.numpy())
    encoded = autoencoder.encode(pictures)
    if hasattr(encoded, "latents"):
        moments = [encoded.latents, torch.zeros_like(encoded.latents)]
    else:
        moments = [encoded.latent_dist.mean, encoded.latent_dist.std]
    np.save(GOLDEN / name / "moments-6.npy", scale * torch.cat(moments, 1).numpy())


@torch.no_grad()
def main() -> None:
    shutil.rmtree(GOLDEN, ignore_errors=True)
    torch.manual_seed(0)
    dit, ldm = transformer_pipeline(), unet_pipeline()
    dit.transformer.eval()

    # DiTPipeline itself takes 1000 for "no label", whatever the size of the table.
    def guided(x: torch.Tensor, t: torch.Tensor) -> torch.Tensor:
        labelled, plain = (
            dit.transformer(x, t.expand(len(x)), torch.full((len(x),), label)).sample[:, :4]
            for label in (LABEL, 3)
        )
        return plain + GUIDANCE * (labelled - plain)

    save("dit", dit, dit.vae, 4, guided)
    save("ldm", ldm, ldm.vqvae, 2, lambda x, t: ldm.unet(x, t).sample)


if __name__ == "__main__":
    main()
