"""Arrays of any origin and strides, and the files through which the commands read them."""

import hashlib
import os
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _core


def is_path(value: object) -> bool:
    return isinstance(value, str | bytes | os.PathLike)


def as_array(values: Any) -> NDArray[Any]:
    if hasattr(values, "detach"):  # a PyTorch tensor, known without importing PyTorch
        if values.device.type != "cpu":
            raise TypeError(f"this tensor is on {values.device}: pass tensor.cpu()")
        lacks_numpy_type = str(values.dtype) == "torch.bfloat16"
        values = (values.float() if lacks_numpy_type else values).detach().resolve_neg().numpy()
    return np.asarray(values)


def channels_last(images: ArrayLike, name: str) -> NDArray[np.float32]:
    """From floats [N, C, H, W] to the engine's [N, H, W, C]."""
    array = as_array(images)
    if array.ndim != 4 or array.dtype.kind != "f":
        raise _core.Error(f"{name} must be floats [N, C, H, W], not {array.dtype} {array.shape}")
    return np.ascontiguousarray(array.transpose(0, 2, 3, 1), np.float32)


def channels_first(images: NDArray[np.float32]) -> NDArray[np.float32]:
    return np.ascontiguousarray(images.transpose(0, 3, 1, 2))


def _named_arrays(images: Any, labels: ArrayLike | None) -> dict[str, Any]:
    given = {"images": images} if labels is None else {"images": images, "labels": labels}
    arrays: dict[str, Any] = {name: np.ascontiguousarray(as_array(a)) for name, a in given.items()}
    for name, array in arrays.items():
        if array.dtype.kind not in "biuf":
            raise _core.Error(f"the {name} must be numbers, not {array.dtype}")
    return arrays


def is_array(data: object, labels: ArrayLike | None = None) -> bool:
    if data is not None and not is_path(data):
        return True
    if labels is not None:
        raise TypeError("labels go with an array; a path brings its own")
    return False


def scored_file(path: Path, images: Any, labels: ArrayLike | None = None) -> Any:
    """A path as it is. An array is written to `path`."""
    if not is_array(images, labels):
        return images
    np.savez(path, **_named_arrays(images, labels))
    return path


def training_file(images: Any, labels: ArrayLike | None) -> Any:
    """A path as it is. An array goes to the cache, under a name made from its contents, where a
    resumed run finds it again."""
    if not is_array(images, labels):
        return images
    arrays = _named_arrays(images, labels)
    digest = hashlib.sha256()
    for name, array in arrays.items():
        digest.update(f"{name} {array.dtype.str} {array.shape}".encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
    path = Path(os.fsdecode(_core.arrays_folder()), f"array-{digest.hexdigest()[:16]}.npz")
    if not path.exists():
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            with open(Path(folder, path.name), "wb") as file:
                os.fchmod(file.fileno(), 0o600)
                np.savez(file, **arrays)
                file.flush()
                os.fsync(file.fileno())
            os.replace(file.name, path)
    return path


def starting_files(options: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Sampling's options, with each array among them written into `folder` as floats."""

    def array_file(name: str, value: Any) -> Any:
        if not is_array(value):
            return value
        array = as_array(value)
        if name != "init_noise":
            array = array.reshape((1,) * (4 - array.ndim) + array.shape)
        if name == "mask":
            array = array.astype(np.float32)
        if not np.isfinite(channels_last(array, name)).all():
            raise _core.Error(f"{name} holds NaN or infinite values")
        np.save(folder / f"{name}.npy", array.astype(np.float32))
        return folder / f"{name}.npy"

    names = ("image", "mask", "init_noise")
    options = options | {name: array_file(name, options.get(name)) for name in names}
    if options.get("interpolate") is not None:
        ends = enumerate(options["interpolate"])
        options["interpolate"] = [array_file(f"end-{i}", end) for i, end in ends]
    return options
