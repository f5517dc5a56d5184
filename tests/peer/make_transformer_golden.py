"""Writes the float64 PyTorch results that tests/models/transformer_test.cpp compares with.

    pip install torch safetensors
    python tests/peer/make_transformer_golden.py

It replaces tests/golden/transformer: the weights of a network that uses each of a transformer's
ops, its inputs and output, and the gradient of each weight. Images are stored channels last.
"""

from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import nn
from torch.nn import functional

GOLDEN = Path(__file__).resolve().parents[1] / "golden" / "transformer"
BATCH, HEIGHT, WIDTH, CHANNELS, PATCH, HIDDEN, HEADS = 3, 4, 6, 2, 2, 32, 2
TOKENS = HEIGHT * WIDTH // PATCH**2


class Network(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Linear(PATCH * PATCH * CHANNELS, HIDDEN)
        self.positions = nn.Parameter(torch.randn(TOKENS, HIDDEN))
        self.summary = nn.Parameter(torch.randn(HIDDEN))
        self.modulate = nn.Linear(8, 4 * HIDDEN)
        self.qkv = nn.Linear(HIDDEN, 3 * HIDDEN)
        self.gamma = nn.Parameter(1 + torch.randn(HIDDEN) / 4)
        self.beta = nn.Parameter(torch.randn(HIDDEN) / 4)
        self.mlp = nn.Linear(HIDDEN, HIDDEN)
        self.across = nn.Linear(TOKENS, TOKENS)
        self.out = nn.Linear(HIDDEN, PATCH * PATCH * CHANNELS)

    def forward(self, images: torch.Tensor, condition: torch.Tensor) -> torch.Tensor:
        patches = images.unfold(1, PATCH, PATCH).unfold(2, PATCH, PATCH).permute(0, 1, 2, 4, 5, 3)
        x = self.embed(patches.reshape(BATCH, TOKENS, -1)) + self.positions
        x = torch.cat([self.summary.expand(BATCH, 1, HIDDEN), x], 1)
        scale, offset, gate, second_gate = self.modulate(condition)[:, None].chunk(4, -1)

        h = functional.layer_norm(x, [HIDDEN], eps=1e-6) * (1 + scale) + offset
        q, k, v = self.qkv(h).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        x = x + gate * functional.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)
        h = functional.layer_norm(x, [HIDDEN], self.gamma, self.beta, eps=1e-2)
        x = x + second_gate * functional.gelu(self.mlp(h))

        x = self.across(x[:, 1:].transpose(1, 2)).transpose(1, 2) * x[:, :1]
        y = self.out(x).reshape(BATCH, HEIGHT // PATCH, WIDTH // PATCH, PATCH, PATCH, CHANNELS)
        return torch.einsum("nhwpqc->nhpwqc", y).reshape(images.shape)


def main() -> None:
    torch.manual_seed(0)
    network = Network()
    GOLDEN.mkdir(exist_ok=True)
    save_file(network.state_dict(), GOLDEN / "weights.safetensors")

    images = torch.randn(BATCH, HEIGHT, WIDTH, CHANNELS).double().requires_grad_()
    condition, dy = torch.randn(BATCH, 8).double(), torch.randn(images.shape).double()
    y = network.double()(images, condition)
    y.backward(dy)
    results = {"images": images, "condition": condition, "dy": dy, "y": y, "d_images": images.grad}
    results |= {f"gradient.{name}": weight.grad for name, weight in network.named_parameters()}
    stored = {name: values.detach().float().contiguous() for name, values in results.items()}
    save_file(stored, GOLDEN / "expected.safetensors")


if __name__ == "__main__":
    main()
