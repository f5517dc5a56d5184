"""Ho et al.'s U-Net in plain PyTorch, with the operations of diffusers' UNet2DModel.

It lets torch_peer.py run where there is only torch. networks_check.py holds it to diffusers'.
It lacks diffusers' forced copies to NCHW, which could only slow it.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional


@dataclass(frozen=True)
class Config:
    size: int
    widths: tuple[int, ...]
    attention_level: int
    dropout: float


CONFIGS = {
    "cifar10": Config(32, (128, 256, 256, 256), attention_level=1, dropout=0.1),
    "celebahq256": Config(256, (128, 128, 256, 256, 512, 512), attention_level=4, dropout=0.0),
}


def norm(width: int) -> nn.GroupNorm:
    return nn.GroupNorm(32, width, eps=1e-6)


def conv(before: int, after: int) -> nn.Conv2d:
    return nn.Conv2d(before, after, 3, padding=1)


class Residual(nn.Module):
    def __init__(self, before: int, after: int, time_width: int, dropout: float) -> None:
        super().__init__()
        self.norm1, self.conv1 = norm(before), conv(before, after)
        self.time_emb_proj = nn.Linear(time_width, after)
        self.norm2, self.dropout, self.conv2 = norm(after), nn.Dropout(dropout), conv(after, after)
        self.conv_shortcut = nn.Conv2d(before, after, 1) if before != after else nn.Identity()

    def forward(self, x: Tensor, time: Tensor) -> Tensor:
        h = self.conv1(functional.silu(self.norm1(x)))
        h = h + self.time_emb_proj(functional.silu(time))[:, :, None, None]
        h = self.conv2(self.dropout(functional.silu(self.norm2(h))))
        return self.conv_shortcut(x) + h


class Attention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.group_norm = norm(width)
        self.to_q, self.to_k, self.to_v = (nn.Linear(width, width) for _ in range(3))
        self.to_out = nn.Sequential(nn.Linear(width, width))

    def forward(self, x: Tensor) -> Tensor:
        tokens = self.group_norm(x.flatten(2)).transpose(1, 2)
        q, k, v = (project(tokens)[:, None] for project in (self.to_q, self.to_k, self.to_v))
        mixed = functional.scaled_dot_product_attention(q, k, v)[:, 0]
        return self.to_out(mixed).transpose(1, 2).reshape(x.shape) + x


class Downsample(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(width, width, 3, stride=2)

    def forward(self, x: Tensor) -> Tensor:
        return self.conv(functional.pad(x, (0, 1, 0, 1)))


class Upsample(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv = conv(width, width)

    def forward(self, x: Tensor) -> Tensor:
        return self.conv(functional.interpolate(x, scale_factor=2.0))


class Level(nn.Module):
    """One residual block for each of `inputs`; the first `attended` are followed by attention."""

    def __init__(self, config: Config, inputs: list[int], width: int, attended: int) -> None:
        super().__init__()
        time_width = 4 * config.widths[0]
        self.resnets = nn.ModuleList(
            Residual(before, width, time_width, config.dropout) for before in inputs
        )
        self.attentions = nn.ModuleList(
            Attention(width) if i < attended else nn.Identity() for i in range(len(inputs))
        )
        self.downsamplers, self.upsamplers = nn.Sequential(), nn.Sequential()

    def block(self, i: int, x: Tensor, time: Tensor) -> Tensor:
        return self.attentions[i](self.resnets[i](x, time))


class TimeEmbedding(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.frequencies = width // 2
        self.linear_1, self.linear_2 = nn.Linear(width, 4 * width), nn.Linear(4 * width, 4 * width)

    def forward(self, t: Tensor) -> Tensor:
        index = torch.arange(self.frequencies, dtype=torch.float32, device=t.device)
        angles = t[:, None].float() * torch.exp(-math.log(10000) * index / (self.frequencies - 1))
        waves = torch.cat([angles.sin(), angles.cos()], dim=1).to(self.linear_1.weight.dtype)
        return self.linear_2(functional.silu(self.linear_1(waves)))


class UNet(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        width, last = config.widths[0], len(config.widths) - 1
        self.time_embedding, self.conv_in = TimeEmbedding(width), conv(3, width)
        self.down_blocks, self.up_blocks = nn.ModuleList(), nn.ModuleList()
        skips = [width]
        for depth, after in enumerate(config.widths):
            level = Level(config, [width, after], after, 2 * (depth == config.attention_level))
            if depth < last:
                level.downsamplers.append(Downsample(after))
            self.down_blocks.append(level)
            width = after
            skips += [width] * (3 if depth < last else 2)
        self.mid_block = Level(config, [width, width], width, attended=1)
        for depth, after in reversed(list(enumerate(config.widths))):
            inputs = [before + skips.pop() for before in (width, after, after)]
            level = Level(config, inputs, after, 3 * (depth == config.attention_level))
            if depth > 0:
                level.upsamplers.append(Upsample(after))
            self.up_blocks.append(level)
            width = after
        self.conv_norm_out, self.conv_out = norm(width), conv(width, 3)

    def forward(self, x: Tensor, t: Tensor) -> Tensor:
        time = self.time_embedding(t.expand(len(x)))
        skips = [self.conv_in(x)]
        for level in self.down_blocks:
            for i in range(2):
                skips.append(level.block(i, skips[-1], time))
            for downsample in level.downsamplers:
                skips.append(downsample(skips[-1]))
        x = self.mid_block.block(1, self.mid_block.block(0, skips[-1], time), time)
        for level in self.up_blocks:
            for i in range(3):
                x = level.block(i, torch.cat([x, skips.pop()], dim=1), time)
            x = level.upsamplers(x)
        return self.conv_out(functional.silu(self.conv_norm_out(x)))
