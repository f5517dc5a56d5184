"""Arrays of any origin and strides, in the forms that the commands take."""

import hashlib
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _core


def is_path(value: object) -> bool:
    return isinstance(value, str | bytes | os.PathLike)


def array_name(keyword: str) -> str:
    """What messages call an array, where they would give a path."""
    return f"<the {keyword} array>"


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


def _number_arrays(given: dict[str, Any]) -> dict[str, Any]:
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


def scored_arrays(**given: Any) -> dict[str, tuple[str, list[int], NDArray[np.uint8]]]:
    """Those that are arrays, each as its type, its shape and its bytes."""
    arrays = _number_arrays({name: value for name, value in given.items() if is_array(value)})
    return {
        name: (array.dtype.str, list(array.shape), array.reshape(-1).view(np.uint8))
        for name, array in arrays.items()
    }


def column_arrays(options: dict[str, Any], data: object) -> dict[str, Any]:
    """The arrays of a dict of `condition_columns`, whose names alone stay in the options."""
    columns = options.get("condition_columns")
    if not isinstance(columns, Mapping):
        return {}
    if not is_array(data):
        raise TypeError("a dict of columns goes with an array; for a path, give their names")
    if columns.keys() & {"images", "labels", "file"}:
        raise TypeError("a column cannot be called images, labels or file")
    options["condition_columns"] = list(columns)
    return dict(columns)


def training_file(
    images: Any, labels: ArrayLike | None = None, columns: dict[str, Any] | None = None
) -> Any:
    """A path as it is. An array goes to the cache, under a name made from its contents, where a
    resumed run finds it again."""
    if not is_array(images, labels):
        return images
    given = {"images": images} | ({} if labels is None else {"labels": labels})
    arrays = _number_arrays(given | (columns or {}))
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


def starting_images(
    options: dict[str, Any],
) -> tuple[dict[str, Any], dict[str, NDArray[np.float32]]]:
    """Sampling's options with a name in place of each array, and the arrays by those names."""
    arrays = {}
    image = options.get("image")
    image_count = len(as_array(image)) if is_array(image) and as_array(image).ndim == 4 else 1

    def named(name: str, value: Any) -> Any:
        if not is_array(value):
            return value
        array = as_array(value)
        if name == "mask" and array.ndim == 3 and 1 < len(array) == image_count:
            raise _core.Error(
                f"a mask of {array.shape} may be one for each image or one with {len(array)} "
                "channels: give it as [N, 1, H, W] or [1, C, H, W]"
            )
        if name != "init_noise":
            array = array.reshape((1,) * (4 - array.ndim) + array.shape)
        images = channels_last(array.astype(np.float32) if name == "mask" else array, name)
        if not np.isfinite(images).all():
            raise _core.Error(f"{name} holds NaN or infinite values")
        arrays[array_name(name)] = images
        return array_name(name)

    names = ("image", "mask", "init_noise")
    options = options | {name: named(name, options.get(name)) for name in names}
    if options.get("interpolate") is not None:
        ends = enumerate(options["interpolate"])
        options["interpolate"] = [named(f"end {i}", end) for i, end in ends]
    return options, arrays
