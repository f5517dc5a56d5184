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


def data_file(images: Any, labels: ArrayLike | None = None) -> Any:
    """A path as it is. An array goes to the cache, under a name made from its contents, where a
    resumed run finds it again."""
    if images is None or is_path(images):
        if labels is not None:
            raise TypeError("labels go with an array; a path brings its own")
        return images
    given = {"images": images} if labels is None else {"images": images, "labels": labels}
    arrays: dict[str, Any] = {name: np.ascontiguousarray(as_array(a)) for name, a in given.items()}
    digest = hashlib.sha256()
    for name, array in arrays.items():
        if array.dtype.kind not in "biuf":
            raise _core.Error(f"the {name} must be numbers, not {array.dtype}")
        digest.update(f"{name} {array.dtype.str} {array.shape}".encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
    path = Path(os.fsdecode(_core.cache_folder()), "arrays", f"array-{digest.hexdigest()[:16]}.npz")
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            with open(Path(folder, path.name), "wb") as file:
                np.savez(file, **arrays)
                file.flush()
                os.fsync(file.fileno())
            os.replace(file.name, path)
    return path


def starting_files(options: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Sampling's options, with each array among them written into `folder`."""

    def picture_files(name: str, value: Any) -> Any:
        if value is None or is_path(value):
            return value
        array = as_array(value)
        is_one = array.ndim < 4
        array = array.reshape((1,) * (4 - array.ndim) + array.shape)
        path = folder / name
        images = channels_last(2.0 * array - 1 if name == "mask" else array, name)
        if not np.isfinite(images).all():
            raise _core.Error(f"{name} holds NaN or infinite values")
        _core.write_images(os.fsencode(path) + b"/", images, 0)
        return next(path.iterdir()) if is_one else path

    options = options | {name: picture_files(name, options.get(name)) for name in ("image", "mask")}
    if options.get("interpolate") is not None:
        ends = enumerate(options["interpolate"])
        options["interpolate"] = [picture_files(f"end-{i}", end) for i, end in ends]
    if options.get("init_noise") is not None and not is_path(options["init_noise"]):
        np.save(folder / "noise.npy", np.ascontiguousarray(as_array(options["init_noise"])))
        options["init_noise"] = folder / "noise.npy"
    return options
