"""From keywords to the program's flags, by the program's own table of them."""

import difflib
import os
from collections.abc import Callable, Mapping
from typing import TypeVar

import numpy as np

from . import _core

Function = TypeVar("Function", bound=Callable[..., object])


def _table(command: str) -> dict[str, tuple[str, bool, str]]:
    return {flag[0].replace("-", "_"): flag for flag in _core.flags_of(command)}


def _text(keyword: str, value: object) -> str:
    if hasattr(value, "tolist"):  # NumPy's and PyTorch's numbers
        value = value.tolist()
    if isinstance(value, str | bytes | os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, int | float) and not isinstance(value, bool):
        return repr(value).removesuffix(".0")
    if isinstance(value, tuple | list) and keyword.endswith(("size", "range", "columns")):
        return ("x" if keyword == "size" else ",").join(_text(keyword, part) for part in value)
    if isinstance(value, Mapping) and keyword == "condition_values":
        lists = {name: np.ravel(numbers).tolist() for name, numbers in value.items()}
        return ",".join(f"{name}={':'.join(map(str, lists[name]))}" for name in lists)
    raise TypeError(f"{keyword} takes text, a path or a number, not {type(value).__name__}")


def words_for(command: str, keywords: Mapping[str, object]) -> list[bytes]:
    """The command line that these keywords mean. None is as good as leaving one out."""
    table = _table(command)
    words = []
    for keyword, value in keywords.items():
        if keyword not in table:
            near = difflib.get_close_matches(keyword, table, n=1)
            hint = f"; did you mean {near[0]}?" if near else ""
            raise TypeError(f"`ddpm {command}` has no option {keyword}{hint}")
        name, takes_value, _ = table[keyword]
        if value is None:
            continue
        if not takes_value:
            if not isinstance(value, bool | np.bool_):
                raise TypeError(f"{keyword} takes True or False, not {value!r}")
            words.append(f"--{name}={'true' if value else 'false'}")
        elif keyword == "variant" and isinstance(value, Mapping):
            words += [f"--variant={kernel}={variant}" for kernel, variant in value.items()]
        elif keyword == "interpolate" and isinstance(value, tuple | list):
            words += ["--interpolate", *(os.path.abspath(_text(keyword, end)) for end in value)]
        else:
            text = _text(keyword, value)
            # After a bare --name=, the next flag would be taken for the value.
            words += [f"--{name}={text}"] if text else [f"--{name}", ""]
    if any("\0" in word for word in words):
        raise ValueError("an option holds a null character")
    return [os.fsencode(word) for word in words]


def lists_options_of(command: str) -> Callable[[Function], Function]:
    """Ends a function's help with every keyword that it takes."""

    def add_list(function: Function) -> Function:
        lines = [f"    {keyword}: {flag[2]}" for keyword, flag in _table(command).items()]
        function.__doc__ = "\n".join([function.__doc__ or "", "    Options:", *lines])
        return function

    return add_list
