"""The diffusion transformer in plain PyTorch, with the operations of diffusers' DiT.

It lets torch_peer.py run where there is only torch. networks_check.py holds it to diffusers'.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

SIZE, CHANNELS, PATCH, HEAD_WIDTH = 32, 4, 2, 64
# Layers and heads.
DITS = {"dit-tiny": (6, 3), "dit-s": (12, 6), "dit-b": (12, 12)}


def angles(positions: Tensor, count: int, last: int) -> Tensor:
    return positions[:, None] * 10000 ** (-torch.arange(count, device=positions.device) / last)


def modulated(x: Tensor, shift: Tensor, scale: Tensor, epsilon: float) -> Tensor:
    return functional.layer_norm(x, x.shape[-1:], eps=epsilon) * (1 + scale) + shift


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.time_in, self.time_out = nn.Linear(256, width), nn.Linear(width, width)
        self.no_label = nn.Parameter(torch.randn(1, width))
        self.modulate = nn.Linear(width, 6 * width)
        self.qkv, self.mix = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.widen, self.narrow = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def condition(self, waves: Tensor) -> Tensor:
        time = self.time_out(functional.silu(self.time_in(waves)))
        return functional.silu(time + self.no_label)[:, None]

    def forward(self, x: Tensor, condition: Tensor) -> Tensor:
        parts = self.modulate(condition).chunk(6, -1)
        qkv = self.qkv(modulated(x, parts[0], parts[1], 1e-6))
        q, k, v = qkv.unflatten(-1, (3, -1, HEAD_WIDTH)).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)
        x = x + parts[2] * self.mix(attended)
        hidden = self.widen(modulated(x, parts[3], parts[4], 1e-5))
        return x + parts[5] * self.narrow(functional.gelu(hidden, approximate="tanh"))


class DiT(nn.Module):
    positions: Tensor

    def __init__(self, layers: int, heads: int) -> None:
        super().__init__()
        width, grid = heads * HEAD_WIDTH, SIZE // PATCH
        self.embed = nn.Conv2d(CHANNELS, width, PATCH, PATCH)
        self.blocks = nn.ModuleList(Block(width) for _ in range(layers))
        self.modulate = nn.Linear(width, 2 * width)
        self.out = nn.Linear(width, PATCH * PATCH * CHANNELS)
        token = torch.arange(grid * grid)
        both = [angles(place, width // 4, width // 4) for place in (token % grid, token // grid)]
        waves = [wave for angle in both for wave in (angle.sin(), angle.cos())]
        self.register_buffer("positions", torch.cat(waves, 1), persistent=False)

    def forward(self, x: Tensor, t: Tensor) -> Tensor:
        angle = angles(t, 128, 127)
        waves = torch.cat([angle.cos(), angle.sin()], 1).to(x.dtype)
        conditions = [block.condition(waves) for block in self.blocks]
        h = self.embed(x).flatten(2).transpose(1, 2)
        h = h + self.positions.to(h.dtype)
        for block, condition in zip(self.blocks, conditions, strict=True):
            h = block(h, condition)
        shift, scale = self.modulate(conditions[0]).chunk(2, -1)
        patches = self.out(modulated(h, shift, scale, 1e-6))
        grid = SIZE // PATCH
        patches = patches.reshape(-1, grid, grid, PATCH, PATCH, CHANNELS)
        return patches.permute(0, 5, 1, 3, 2, 4).reshape(x.shape)
