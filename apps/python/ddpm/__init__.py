"""Trains and samples diffusion models, on an NVIDIA GPU or the CPU.

Keywords are the flags of the `ddpm` command, with underscores, and give its results. Images are
floats [N, C, H, W] in [-1, 1], or in their own units under `data_range="standard"`. Messages and
progress go to stderr, unless `quiet` is set.
"""

import json
import os
import signal
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from . import _loading  # noqa: F401 (it must come before all that loads a library)

# isort: split
import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _core
from ._arrays import (
    array_name,
    as_array,
    channels_first,
    channels_last,
    column_arrays,
    is_array,
    scored_arrays,
    starting_images,
    training_file,
)
from ._core import Error
from ._flags import lists_options_of, words_for

__all__ = ["Error", "Model", "evaluate", "load", "save_images", "train"]
__version__ = _core.build_description().split()[1]

PathLike = str | os.PathLike[str]


class Model:
    """A network and its diffusion. It stays as it was loaded, even while its run goes on."""

    def __init__(self, options: dict[str, Any], quiet: bool) -> None:
        self._options = options
        self._quiet = quiet
        self._core = _core.Model(words_for("sample", options), quiet)
        facts = json.loads(self._core.facts())
        # Of what `denoise` takes, and of what `sample` gives. They differ with latents or conditions.
        self.image_shape: tuple[int, int, int] = tuple(facts["image_shape"])
        self.picture_shape: tuple[int, int, int] = tuple(facts["picture_shape"])
        self.class_names: list[str] = facts["class_names"]
        # Each has a mean, deviation, least and greatest. A column also has a name.
        self.columns: list[dict[str, Any]] = facts["columns"]
        self.units: list[dict[str, Any]] = facts["units"]
        self.parameters: int = facts["parameters"]
        self.scheduler: dict[str, Any] = facts["scheduler"]  # as diffusers' config

    def __repr__(self) -> str:
        return f"<ddpm.Model {self._options['model']}: {self.parameters:,} parameters>"

    @lists_options_of("sample")
    def sample(self, *, quiet: bool | None = None, **options: Any) -> NDArray[np.float32]:
        """What `ddpm sample --out x.npy` writes: neither clamped nor rounded.

        `init_noise`, `image`, `mask` and the two ends of `interpolate` may be arrays. A mask is 1
        where to draw, and the other pixels return as given. `condition` may be an array of the kind
        that training took, and `condition_values` a dict.
        """
        if options.keys() & {"model", "weights"}:
            raise TypeError("the model and its weights are chosen by ddpm.load")
        image = options.get("image")
        condition = options.get("condition")
        is_counted = options.get("count") is not None or condition is not None
        if is_array(image) and as_array(image).shape[:-3] == (1,) and not is_counted:
            # A batch of one gets one result, as each image of a larger batch does.
            options["count"] = max(len(self.class_names), 1) if options.get("each_label") else 1
        options, arrays = starting_images(options)
        options["condition"] = array_name("condition") if is_array(condition) else condition
        data = scored_arrays(condition=condition)
        words = words_for("sample", self._options | options)
        quiet = self._quiet if quiet is None else quiet
        return channels_first(self._core.sample(words, arrays, data, quiet))

    def denoise(
        self, x: ArrayLike, t: ArrayLike, label: ArrayLike | None = None
    ) -> NDArray[np.float32]:
        """The network's output for x at t, which `scheduler` says how to read.

        `t` and `label` are one for all images, or one for each. A label is a name or a number.
        The channels of any conditions must follow those of x, as docs/conditions.md shows.
        """
        images = channels_last(x, "x")

        def for_each_image(name: str, values: ArrayLike) -> list[Any]:
            array = as_array(values)
            if array.shape not in ((), (1,), (len(images),)):
                raise Error(f"{name} is shaped {array.shape}, but there are {len(images)} images")
            return list(np.broadcast_to(array, len(images)).tolist())

        times = [float(one) for one in for_each_image("t", t)]
        labels = [] if label is None else [str(one) for one in for_each_image("label", label)]
        return channels_first(self._core.denoise(images, times, labels))

    def save(self, folder: PathLike) -> None:
        """Writes a pipeline folder that diffusers opens."""
        self._core.save(os.fsencode(folder))


def load(
    model: PathLike,
    *,
    weights: str | None = None,
    device: str | None = None,
    precision: str | None = None,
    threads: int | None = None,
    quiet: bool = False,
) -> Model:
    """Opens a model's folder, a run, a checkpoint, or OWNER/NAME on the Hugging Face hub."""
    name = Path(model).absolute() if os.path.exists(model) else model
    options = {"weights": weights, "device": device, "precision": precision, "threads": threads}
    return Model({"model": name} | options, quiet)


@lists_options_of("train")
def train(
    data: PathLike | ArrayLike | None = None,
    *,
    out: PathLike,
    labels: ArrayLike | None = None,
    callback: Callable[[dict[str, Any]], object] | None = None,
    quiet: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """Runs `ddpm train` on a path or an array, and returns what its --json prints.

    `condition` may be an array. Beside an array of data, `condition_columns` is a dict of arrays.
    `callback` gets step, loss, held_out_loss, fd and images_per_second, a few times a second and
    at every score. If it returns True or raises, and at Ctrl-C, the run is saved and stops.
    A signal that would end the process, such as SIGTERM, does so once the run is saved.
    """

    def report(text: str) -> bool:
        answer = callback(json.loads(text)) if callback else None
        return isinstance(answer, bool | np.bool_) and bool(answer)

    columns = column_arrays(options, data)
    condition = options.pop("condition", None)
    words = words_for("train", options | {"out": out})
    files = {"data": training_file(data, labels, columns), "condition": training_file(condition)}
    words += words_for("train", files)
    result, signal_number = _core.train(words, report, quiet)
    if signal_number and threading.current_thread() is threading.main_thread():
        raise SystemExit(128 + signal_number)
    if signal_number:  # SystemExit would end only this thread
        signal.raise_signal(signal_number)
    return dict(json.loads(result))


@lists_options_of("eval")
def evaluate(
    model: Model | PathLike | None = None,
    data: PathLike | ArrayLike | None = None,
    *,
    labels: ArrayLike | None = None,
    samples: PathLike | ArrayLike | None = None,
    quiet: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """Runs `ddpm eval`, and returns what its --json prints. Arrays are taken as by `train`."""
    options["data"] = array_name("data") if is_array(data, labels) else data
    options["samples"] = array_name("samples") if is_array(samples) else samples
    condition = options.get("condition")
    options["condition"] = array_name("condition") if is_array(condition) else condition
    columns = {f"column {name}": array for name, array in column_arrays(options, data).items()}
    arrays = scored_arrays(
        data=data, labels=labels, samples=samples, condition=condition, **columns
    )
    if isinstance(model, Model):  # its own weights, whatever its folder holds by now
        if options.get("weights") is not None:
            raise TypeError("the model's weights are chosen by ddpm.load")
        words = words_for("eval", model._options | options)
        return dict(json.loads(model._core.evaluate(words, arrays, quiet)))
    words = words_for("eval", options | {"model": model})
    return dict(json.loads(_core.evaluate(words, arrays, quiet)))


def save_images(
    images: ArrayLike, path: PathLike, columns: int = 0, units: list[dict[str, Any]] | None = None
) -> None:
    """Writes x.png (a grid), folder/, x.npz or x.npy, as `ddpm sample --out` does.

    For data in its own units, pass the model's `units`.
    """
    array = channels_last(images, "images")
    is_rounded = not units and not os.fsdecode(path).lower().endswith(".npy")
    if is_rounded and array.size and np.median(np.abs(array)) > 10:
        raise Error("these values lie far outside [-1, 1]: scale them, or pass units=model.units")
    _core.write_images(os.fsencode(path), array, columns, json.dumps({"units": units or None}))
