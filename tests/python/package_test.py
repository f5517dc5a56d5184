"""The Python package against the program. DDPM_PROGRAM names that, and PYTHONPATH the package."""

import importlib.util
import json
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import ddpm
import numpy as np
import pytest

GOLDEN = Path(__file__).resolve().parents[1] / "golden"
MICRO = {
    "sample_size": 8,
    "block_out_channels": [8, 16],
    "layers_per_block": 1,
    "norm_num_groups": 4,
    "down_block_types": ["DownBlock2D"] * 2,
    "up_block_types": ["UpBlock2D"] * 2,
}
RUN = {"model": "micro.json", "batch": 8, "preview_every": 0, "eval_every": 0, "quiet": True}
RUN_FLAGS = "--model micro.json --batch 8 --preview-every 0 --eval-every 0"
PIXELS = np.random.default_rng(0).integers(0, 256, (40, 3, 8, 8), np.uint8)
LABELS = np.arange(40) % 2
WEIGHTS = "model/unet/diffusion_pytorch_model.safetensors"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DDPM_CACHE_DIR", str(tmp_path / "cache"))
    Path("micro.json").write_text(json.dumps(MICRO))
    np.savez("data.npz", images=PIXELS, labels=LABELS)


@pytest.fixture
def model():
    ddpm.train("data.npz", out="run", steps=4, conditional=True, predict="v", **RUN)
    return ddpm.load("run", quiet=True)


def run_program(arguments):
    command = [os.environ["DDPM_PROGRAM"], *arguments.split(), "--json"]
    return subprocess.run(command, capture_output=True, text=True)


def program(arguments):
    done = run_program(arguments)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_training_on_an_array_of_any_strides_gives_the_programs_bits():
    program(f"train --data data.npz {RUN_FLAGS} --steps 5 --conditional --recipe fast --out cli")
    strided = np.asfortranarray(PIXELS[::-1])[::-1]
    options = {"steps": 5, "conditional": True, "recipe": "fast", "flip": False}
    assert ddpm.train(strided, labels=LABELS, out="py", **options, **RUN)["step"] == 5
    assert Path("py", WEIGHTS).read_bytes() == Path("cli", WEIGHTS).read_bytes()
    assert program("train --out py --resume --steps 6")["step"] == 6
    assert [path.stat().st_mode & 0o777 for path in Path("cache/arrays").iterdir()] == [0o600]


def test_conditions_and_units_as_arrays_give_the_programs_results():
    fields, small, wind = 288 + PIXELS / np.float32(10), PIXELS[:, :1, ::2, ::2], np.arange(40.0)
    np.savez("fields.npz", images=fields, wind=wind)
    np.save("small.npy", small)
    reading = "--data fields.npz --condition small.npy --condition-layout nchw"
    flags = f"{reading} --condition-columns wind --data-range standard"
    program(f"train {flags} {RUN_FLAGS} --steps 3 --out cli")
    given = {"condition": small, "condition_layout": "nchw", "condition_columns": {"wind": wind}}
    ddpm.train(fields, out="py", steps=3, data_range="standard", **given, **RUN)
    assert Path("py", WEIGHTS).read_bytes() == Path("cli", WEIGHTS).read_bytes()

    model = ddpm.load("py", quiet=True)
    assert model.columns[0]["mean"] == wind.mean()
    assert model.units[2]["deviation"] == pytest.approx(fields[:, 2].std(dtype=np.float64))
    flags = "--model cli --condition small.npy --condition-values wind=3.5 --steps 2"
    program(f"sample {flags} --out x.npy")
    drawn = model.sample(condition=small, condition_values={"wind": 3.5}, steps=2)
    np.testing.assert_array_equal(drawn, np.load("x.npy"))
    assert drawn.shape == fields.shape
    each = model.sample(condition=small[:2], condition_values={"wind": wind[[9, 3]] + 0.5}, steps=2)
    np.testing.assert_allclose(each[1], drawn[1], atol=0.01)
    assert np.abs(each[0] - drawn[0]).max() > 0.01
    with pytest.raises(ddpm.Error, match="units"):
        ddpm.save_images(drawn, "py.png")
    ddpm.save_images(drawn, "py.png", units=model.units)
    program(f"sample {flags} --out x.png")
    assert Path("py.png").read_bytes() == Path("x.png").read_bytes()
    scores = ddpm.evaluate(model, fields, quiet=True, **given)
    assert scores == program(f"eval --model cli {reading}")


def test_samples_and_scores_are_the_programs(model):
    flags = "--model run --sampler ddim --steps 3 --count 5 --seed 7 --label 1 --guidance 2.5"
    program(f"sample {flags} --out x.npy")
    drawn = model.sample(sampler="ddim", steps=3, count=5, seed=7, label=1, guidance=2.5)
    np.testing.assert_array_equal(drawn, np.load("x.npy"))
    score = program("eval --model run --data data.npz --split all")
    assert ddpm.evaluate(model, PIXELS, labels=LABELS, split="all") == score
    ddpm.save_images(drawn, "drawn.npy")
    np.testing.assert_array_equal(np.load("drawn.npy"), drawn)


def test_distances_take_arrays():
    dino = GOLDEN / "dinov2"
    real, drawn = np.load(dino / "real.npy"), np.load(dino / "drawn.npy")
    scores = ddpm.evaluate(data=real, samples=drawn, metric="fd", features=dino, precision="fp32")
    expected = json.loads((dino / "expected.json").read_text())
    assert scores["fd"] == pytest.approx(expected["fd"], 1e-4)
    assert not [path for path in Path("cache").rglob("*") if path.is_file()]


def test_a_loop_over_denoise_gives_diffusers_images():
    case = GOLDEN / "cases" / "flow-guided"
    flow = ddpm.load(case / "model", precision="fp32")
    x, expected = np.load(case / "noise.npy"), np.load(case / "expected.npy")
    drawn = flow.sample(init_noise=x, steps=5, label=1, guidance=3)
    u = np.linspace(1, 0.003 / 1.002, 5)
    sigmas = [*(3 * u / (1 + 2 * u)), 0]
    for now, then in zip(sigmas, sigmas[1:], strict=False):
        labelled = flow.denoise(x[..., ::-1].copy()[..., ::-1], 1000 * now, [1, 1])
        plain = flow.denoise(x, 1000 * now)
        x = x + (then - now) * (plain + 3 * (labelled - plain))
    for result in (x, drawn):
        assert np.linalg.norm(result - expected) < 1e-4 * np.linalg.norm(expected)


def test_inpainting_returns_kept_pixels_as_given(model):
    images = np.random.default_rng(1).normal(size=(2, 3, 8, 8)).astype(np.float32)
    mask = np.arange(64).reshape(8, 8) >= 32
    filled = model.sample(image=images, mask=mask, steps=6, resample=2)
    np.testing.assert_array_equal(filled[:, :, :4], images[:, :, :4])
    assert np.abs(filled - images)[:, :, 4:].mean() > 0.1
    assert len(model.sample(image=images[:1], steps=2)) == 1
    assert len(model.sample(image=images[0, :, :4, :4], mask=mask, steps=2)) == 16
    with pytest.raises(ddpm.Error, match="one for each image or one with 2 channels"):
        model.sample(image=images, mask=np.ones((2, 8, 8)), steps=2)
    with pytest.raises(ddpm.Error, match="3 masks for 2 images"):
        model.sample(image=images, mask=np.ones((3, 1, 8, 8)), steps=2)


def test_a_loaded_model_scores_as_its_path_does():
    np.save("many.npy", np.random.default_rng(1).integers(0, 256, (100, 3, 8, 8), np.uint8))
    ddpm.train("many.npy", out="run", steps=1, **RUN)
    loaded, by_path = ddpm.load("run"), ddpm.evaluate("run", "many.npy")
    shutil.rmtree("run")
    assert (by_path["count"], by_path["trained_on"]) == (5, 0)
    assert ddpm.evaluate(loaded, "many.npy") == by_path
    loaded.save("copy")
    assert ddpm.evaluate("copy", np.load("many.npy")[::-1])["count"] == 5


def test_a_model_stays_as_it_was_loaded_and_can_be_saved(model):
    before = model.sample(steps=2)
    ddpm.train(out="run", resume=True, steps=8, quiet=True)
    np.testing.assert_array_equal(model.sample(steps=2), before)
    model.save("copy")
    np.testing.assert_array_equal(ddpm.load("copy").sample(steps=2), before)
    assert (model.image_shape, model.class_names) == ((3, 8, 8), ["0", "1"])
    with pytest.raises(ddpm.Error, match="belongs to a training run"):
        model.save("run/model")


def test_a_callback_stops_the_run_which_is_saved():
    seen = []
    result = ddpm.train(
        PIXELS, out="run", steps=10**8, callback=lambda now: seen.append(now) or True, **RUN
    )
    assert seen[0]["loss"] > 0
    assert Path(f"run/checkpoints/step-{result['step']:08}.safetensors").exists()
    with pytest.raises(ZeroDivisionError):
        ddpm.train(out="run", resume=True, callback=lambda _: 1 / 0, quiet=True)
    assert len(list(Path("run/checkpoints").iterdir())) == 2


def interrupt_once(condition):
    """From a thread, which can run only if the long call has released the GIL."""

    def wait_and_interrupt():
        while not condition():
            time.sleep(0.01)
        os.kill(os.getpid(), signal.SIGINT)

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    threading.Thread(target=wait_and_interrupt, daemon=True).start()


def test_ctrl_c_saves_and_raises(model):
    log = Path("long/metrics.jsonl")
    interrupt_once(lambda: log.exists() and log.stat().st_size > 0)
    with pytest.raises(KeyboardInterrupt):
        ddpm.train(PIXELS, out="long", steps=10**8, save_every=10**8, **RUN)
    last = json.loads(log.read_text().splitlines()[-1])["step"]
    assert Path(f"long/checkpoints/step-{last:08}.safetensors").exists()

    start = time.monotonic()
    interrupt_once(lambda: time.monotonic() > start + 0.3)
    with pytest.raises(KeyboardInterrupt):
        model.sample(count=10**6)
    assert model.sample(steps=1, count=1).shape == (1, 3, 8, 8)


@pytest.mark.parametrize("on_a_thread", [False, True])
def test_sigterm_saves_and_ends_the_process(on_a_thread):
    script = f"""if True:
        import ddpm, os, signal, threading
        def work():
            end = lambda _: os.kill(os.getpid(), signal.SIGTERM)
            ddpm.train("data.npz", out="run", steps=10**8, callback=end, **{RUN})
            print("went on")
        threading.Thread(target=work).start() if {on_a_thread} else work()
    """
    done = subprocess.run([sys.executable, "-B", "-c", script], capture_output=True, timeout=200)
    assert (done.returncode, done.stdout) == (-signal.SIGTERM if on_a_thread else 143, b"")
    last = json.loads(Path("run/metrics.jsonl").read_text().splitlines()[-1])["step"]
    assert Path(f"run/checkpoints/step-{last:08}.safetensors").exists()


def test_a_process_forked_during_training_can_be_terminated():
    def fork(_):
        child = multiprocessing.get_context("fork").Process(target=time.sleep, args=[60])
        child.start()
        child.terminate()
        child.join(30)
        assert child.exitcode == -signal.SIGTERM

    ddpm.train("data.npz", out="run", steps=1, callback=fork, **RUN)


def test_a_fork_works_before_sampling_and_is_refused_after_it(model):
    script = """if True:
        import ddpm, os
        model = ddpm.load("run", device="cpu", threads=2, quiet=True)
        for _ in range(2):
            if os.fork() == 0:
                try:
                    print(len(model.sample(steps=1, count=3)), flush=True)
                except ddpm.Error as error:
                    print("spawn" in str(error), flush=True)
                os._exit(0)
            os.wait()
            model.sample(steps=1)
    """
    done = subprocess.run([sys.executable, "-B", "-c", script], capture_output=True, timeout=60)
    assert done.stdout == b"3\nTrue\n"


def test_refusals_have_the_programs_message(model):
    with pytest.raises(ddpm.Error) as refusal:
        model.sample(sampler="ddim", eta=2)
    said = run_program("sample --model run --sampler ddim --eta 2 --out x.npy").stderr
    assert f"ddpm: {refusal.value}" in said
    with pytest.raises(TypeError, match="did you mean guidance"):
        model.sample(guidence=2)
    with pytest.raises(ddpm.Error, match="whole number from 0 to 999"):
        model.denoise(np.zeros((1, 3, 8, 8)), 0.5)
    with pytest.raises(ddpm.Error, match="8 channels"):
        model.denoise(np.zeros((1, 8, 8, 3)), 0)
    with pytest.raises(ddpm.Error, match="missing"):
        ddpm.load("./missing")


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="PyTorch is not installed")
@pytest.mark.parametrize("order", ["torch, ddpm", "ddpm, torch"])
def test_it_shares_a_process_with_pytorch(model, order):
    script = f"""if True:
        import {order}
        model = ddpm.load("run")
        x = torch.randn(2, 8, 8, 3, requires_grad=True).permute(0, 3, 1, 2)
        y = model.denoise(x, torch.tensor([3, 500]))
        assert (y == model.denoise(x.detach().numpy().copy(), [3, 500])).all()
        assert (torch.ones(300, 300) @ torch.ones(300, 300) == 300).all()
        assert ddpm.train(x.tanh(), out="torch", steps=2, **{RUN})["step"] == 2
    """
    subprocess.run([sys.executable, "-B", "-c", script], check=True, timeout=200)
