"""Checks that unet.py has the weights and the output of diffusers' UNet2DModel.

python3 unet_check.py          needs torch and diffusers
"""

import torch
from diffusers import UNet2DModel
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


if __name__ == "__main__":
    main()
