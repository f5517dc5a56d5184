"""Checks that unet.py and dit.py have the weights and the outputs of diffusers' networks.

python3 networks_check.py          needs torch and diffusers
"""

import torch
from diffusers import DiTTransformer2DModel, UNet2DModel
from dit import DITS, HEAD_WIDTH, DiT
from unet import CONFIGS, Config, UNet


def from_diffusers(config: Config) -> UNet2DModel:
    kinds = ["Attn" if i == config.attention_level else "" for i in range(len(config.widths))]
    return UNet2DModel(
        block_out_channels=config.widths,
        down_block_types=[f"{kind}DownBlock2D" for kind in kinds],
        up_block_types=[f"{kind}UpBlock2D" for kind in reversed(kinds)],
        attention_head_dim=None,
        downsample_padding=0,
        flip_sin_to_cos=False,
        freq_shift=1,
        norm_eps=1e-6,
        dropout=config.dropout,
    )


def transformer_error(layers: int, heads: int) -> torch.Tensor:
    ours = DiT(layers, heads)
    theirs = DiTTransformer2DModel(heads, HEAD_WIDTH, num_layers=layers, num_embeds_ada_norm=0)
    ours.embed, ours.modulate = theirs.pos_embed.proj, theirs.proj_out_1
    ours.out = theirs.proj_out_2
    for own, block in zip(ours.blocks, theirs.eval().transformer_blocks, strict=True):
        time, attention = block.norm1.emb.timestep_embedder, block.attn1
        own.time_in, own.time_out, own.modulate = time.linear_1, time.linear_2, block.norm1.linear
        own.no_label = block.norm1.emb.class_embedder.embedding_table.weight
        own.mix, own.widen, own.narrow = attention.to_out[0], block.ff.net[0].proj, block.ff.net[2]
        parts = (attention.to_q, attention.to_k, attention.to_v)
        own.qkv.weight.copy_(torch.cat([part.weight for part in parts]))
        own.qkv.bias.copy_(torch.cat([part.bias for part in parts]))
    x, t = torch.randn(2, 4, 32, 32), torch.tensor([3, 900])
    expected = theirs(x, t, torch.zeros_like(t)).sample
    return (ours(x, t) - expected).norm() / expected.norm()


@torch.no_grad()
def main() -> None:
    for name, config in CONFIGS.items():
        ours, theirs = UNet(config).eval(), from_diffusers(config).eval()
        ours.load_state_dict(theirs.state_dict())
        x, t = torch.randn(2, 3, 64, 64), torch.tensor([3, 900])
        expected = theirs(x, t).sample
        error = (ours(x, t) - expected).norm() / expected.norm()
        print(f"{name}: relative error {error:.1e}")
        assert error < 1e-5
    for name, sizes in DITS.items():
        error = transformer_error(*sizes)
        print(f"{name}: relative error {error:.1e}")
        assert error < 1e-5


if __name__ == "__main__":
    main()
