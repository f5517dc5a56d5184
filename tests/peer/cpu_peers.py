"""Times diffusers' networks on the CPU, in each of their fast forms.

    python3 cpu_peers.py train  --model tiny    --batch 32 --modes eager compiled-bf16
    python3 cpu_peers.py sample --model cifar10 --batch 16
    python3 cpu_peers.py decode --model stabilityai/sd-vae-ft-mse --batch 1

A training step is: add noise, forward, MSE, backward, clip, Adam, EMA. A sampling step is the
network alone. Decoding makes pictures of 256 pixels. Prints one JSON line with the milliseconds of
a step in each mode. The default modes are all that apply to the work and to this CPU.
Needs torch, diffusers, onnx, onnxruntime and openvino.
"""

import argparse
import copy
import json
import statistics
import tempfile
import time
from collections.abc import Callable

import torch
import torch_reference
from diffusers import AutoencoderKL, DiTTransformer2DModel
from dit import DITS, HEAD_WIDTH
from networks_check import from_diffusers
from unet import CONFIGS

Step = Callable[[], object]
Inputs = tuple[torch.Tensor, ...]
TRAINING_MODES = ["eager", "eager-bf16", "compiled", "compiled-bf16"]
EXPORTED_MODES = ["onnx", "openvino", "openvino-bf16"]


class Denoiser(torch.nn.Module):
    def __init__(self, network: torch.nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, x: torch.Tensor, t: torch.Tensor) -> torch.Tensor:
        labels = torch.zeros_like(t) if isinstance(self.network, DiTTransformer2DModel) else None
        return self.network(x, t, class_labels=labels, return_dict=False)[0]


class Decoder(torch.nn.Module):
    def __init__(self, autoencoder: AutoencoderKL) -> None:
        super().__init__()
        self.layers = torch.nn.Sequential(autoencoder.post_quant_conv, autoencoder.decoder)

    def forward(self, latents: torch.Tensor) -> torch.Tensor:
        return self.layers(latents)


def make_network(work: str, model: str, batch: int) -> tuple[torch.nn.Module, Inputs]:
    def images(channels: int, side: int) -> torch.Tensor:
        x = torch.randn(batch, channels, side, side)
        return x.contiguous(memory_format=torch.channels_last)

    if work == "decode":
        autoencoder = AutoencoderKL.from_pretrained(model)
        side = 256 // 2 ** (len(autoencoder.config.block_out_channels) - 1)
        return Decoder(autoencoder), (images(autoencoder.config.latent_channels, side),)
    if model in DITS:
        layers, heads = DITS[model]
        network = DiTTransformer2DModel(heads, HEAD_WIDTH, num_layers=layers, num_embeds_ada_norm=0)
        side = network.config.sample_size
    elif model in CONFIGS:
        network, side = from_diffusers(CONFIGS[model]), CONFIGS[model].size
    else:
        network = torch_reference.make_unet(model)
        side = network.config.sample_size
    x, t = images(network.config.in_channels, side), torch.randint(0, 1000, (batch,))
    return Denoiser(network), (x, t)


def training_step(net: torch.nn.Module, inputs: Inputs, mode: str) -> Step:
    x, t = inputs
    net.train().to(memory_format=torch.channels_last)
    forward = torch.compile(net) if mode.startswith("compiled") else net
    weights = list(net.parameters())
    average = [w.detach().clone() for w in weights]
    adam = torch.optim.Adam(weights, lr=1e-4, fused=True)

    def step() -> None:
        noise = torch.randn_like(x)
        with torch.autocast("cpu", torch.bfloat16, mode.endswith("bf16")):
            guess = forward(0.6 * x + 0.8 * noise, t)
        adam.zero_grad()
        torch.nn.functional.mse_loss(guess.float(), noise).backward()
        torch.nn.utils.clip_grad_norm_(weights, 1.0)
        adam.step()
        with torch.no_grad():
            torch._foreach_lerp_(average, weights, 1e-4)

    return step


def exported_step(net: torch.nn.Module, inputs: Inputs, mode: str) -> Step:
    inputs = tuple(each.contiguous() for each in inputs)
    arrays = {f"input{i}": each.numpy() for i, each in enumerate(inputs)}
    threads = torch.get_num_threads()
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/network.onnx"
        torch.onnx.export(net, inputs, path, input_names=list(arrays), dynamo=False)
        if mode == "onnx":
            import onnxruntime

            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads = threads
            session = onnxruntime.InferenceSession(path, options)
            return lambda: session.run(None, arrays)
        import openvino

        precision = "bf16" if mode.endswith("bf16") else "f32"
        settings = {"INFERENCE_PRECISION_HINT": precision, "INFERENCE_NUM_THREADS": threads}
        compiled = openvino.Core().compile_model(path, "CPU", settings)
        return lambda: compiled(arrays)


def inference_step(net: torch.nn.Module, inputs: Inputs, mode: str) -> Step:
    net.eval()
    if mode in EXPORTED_MODES:
        return exported_step(net, inputs, mode)
    dtype = torch.bfloat16 if mode.endswith("bf16") else torch.float32
    net.to(dtype, memory_format=torch.channels_last)
    forward = torch.compile(net, options={"freezing": True}) if mode.startswith("compiled") else net
    inputs = (inputs[0].to(dtype), *inputs[1:])
    return torch.no_grad()(lambda: forward(*inputs))


def milliseconds(step: Step, seconds: float) -> float:
    step(), step()
    times: list[float] = []
    while len(times) < 3 or sum(times) < seconds:
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return round(1e3 * statistics.median(times), 2)


def usual_modes(work: str) -> list[str]:
    """Where a CPU has no instructions for bf16, PyTorch emulates it, at minutes a step."""
    modes = TRAINING_MODES + ([] if work == "train" else EXPORTED_MODES)
    has_bf16 = torch.ops.mkldnn._is_mkldnn_bf16_supported()
    return [mode for mode in modes if has_bf16 or not mode.endswith("bf16")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", choices=["train", "sample", "decode"])
    parser.add_argument("--model", default="tiny")
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--modes", nargs="+", choices=TRAINING_MODES + EXPORTED_MODES)
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--seconds", type=float, default=4)
    args = parser.parse_args()

    torch.set_num_threads(args.threads)
    network, inputs = make_network(args.work, args.model, args.batch)
    make = training_step if args.work == "train" else inference_step
    times = {}
    for mode in args.modes or usual_modes(args.work):
        torch.compiler.reset()  # or later modes would share the limit on recompiling
        times[mode] = milliseconds(make(copy.deepcopy(network), inputs, mode), args.seconds)
    print(json.dumps(times))


if __name__ == "__main__":
    main()
