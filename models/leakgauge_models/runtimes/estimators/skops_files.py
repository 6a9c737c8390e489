"""A skops file, loaded with scikit-learn's own types and those that the user trusts."""

import re
import sys
import zipfile
from collections.abc import Collection, Iterator
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from leakgauge_models.common import Array, LeakgaugeError, optional_module, some_of

_MAX_BYTES = 8 * 2**30
# Other functions of scikit-learn download, unpickle or run things, and a file could call them.
_SCORING = re.compile(r"sklearn\.(feature_selection|metrics\._(classification|ranking))\.")
# The types of scikit-learn's trees, which skops does not trust and `_is_sound` checks.
_TREES = (
    "sklearn.tree._tree.Tree",
    "sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor",
)
_ARRAY_ADAPTERS = tuple(
    f"sklearn.externals.array_api_compat.{library}" for library in ("torch", "dask", "cupy")
)


def import_skops() -> Any:
    """Imports skops.io without torch and Dask, which would take most of the time and memory.

    skops lists the estimators by walking through all of scikit-learn's packages, and some of those
    only adapt other array libraries. The walk passes over a package that cannot be imported.
    """
    if "skops.io" in sys.modules:
        return optional_module("skops.io", "skops")
    hidden = [name for name in _ARRAY_ADAPTERS if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]  # None refuses an import
    try:
        return optional_module("skops.io", "skops")
    finally:
        for name in hidden:
            sys.modules.pop(name, None)


def load_skops(path: Path, trusted: Collection[str]) -> Any:
    with zipfile.ZipFile(path) as archive:
        if sum(entry.file_size for entry in archive.infolist()) > _MAX_BYTES:
            raise LeakgaugeError(f"{path} unpacks to more than {_MAX_BYTES >> 30} GiB.")
    model = _load_if_trusted(path, trusted)
    if not all(_is_sound(part, features) for part, features in _parts(model, None, set())):
        raise LeakgaugeError(f"{path} holds a tree whose indices point outside it. It is damaged.")
    return model


def _load_if_trusted(path: Path, trusted: Collection[str]) -> Any:
    skops = import_skops()
    from skops.io.exceptions import UntrustedTypesFoundException

    # Listing a file's types takes as long as loading it, and most files need no more than these.
    with suppress(UntrustedTypesFoundException):
        return skops.load(path, trusted=list(_TREES))
    unusual = skops.get_untrusted_types(file=path)
    foreign = [name for name in unusual if name not in trusted and not is_built_in(name)]
    if foreign:
        raise LeakgaugeError(
            f"{path} holds types that are not scikit-learn's own: {some_of(foreign, 8)}. "
            "If you trust them, name each with --trust."
        )
    return skops.load(path, trusted=unusual)


def is_built_in(name: str) -> bool:
    """Whether a type or function is scikit-learn's own, and so needs no trust."""
    module, _, member = name.rpartition(".")
    if name == "numpy.dtype":
        return True
    if not module.startswith("sklearn.") or re.search("test|externals|datasets|_build", module):
        return False
    try:
        found = getattr(import_module(module), member)
    except (ImportError, AttributeError):
        return False
    # What a module merely imports, such as os.system, is not its own.
    is_defined_there = getattr(found, "__module__", None) == module
    return is_defined_there and (isinstance(found, type) or bool(_SCORING.match(name)))


def _parts(whole: Any, features: float | None, seen: set[Any]) -> Iterator[tuple[Any, float]]:
    """Yields every object inside, with the number of features that its estimator will be given."""
    if isinstance(whole, str | bytes | int | float | type) or (id(whole), features) in seen:
        return
    seen.add((id(whole), features))
    attributes = getattr(whole, "__dict__", {})
    width = attributes.get("n_features_in_", features)
    if attributes.get("_preprocessor") is None and hasattr(whole, "tree_") and features:
        # A forest hands its trees its own inputs, unchecked.
        width = min(width or 0, features)
    yield whole, width or 0
    inner: Any = attributes.values()
    if isinstance(whole, dict):
        inner = whole.values()
    elif isinstance(whole, np.ndarray):
        inner = whole.flat if whole.dtype.kind == "O" else ()
    elif isinstance(whole, list | tuple | set | frozenset):
        inner = whole
    for part in inner:
        yield from _parts(part, width, seen)


def _is_sound(part: Any, features: float) -> bool:
    """Whether a tree's indices stay within it. scikit-learn follows them unchecked."""
    kind = type(part).__name__ if type(part).__module__.startswith("sklearn.") else ""
    if kind == "Tree":
        if part.node_count > part.capacity:
            return False
        splits = part.children_left != -1
        return _within(splits, part.children_left, part.children_right, part.feature, features)
    if kind == "TreePredictor":
        nodes = part.nodes
        splits = nodes["is_leaf"] == 0
        sets = nodes["bitset_idx"][splits & (nodes["is_categorical"] != 0)]
        within = _within(splits, nodes["left"], nodes["right"], nodes["feature_idx"], features)
        return within and bool((sets < len(part.raw_left_cat_bitsets)).all())
    return True


def _within(splits: Array, left: Array, right: Array, feature: Array, features: float) -> bool:
    """Whether features exist and children come after their parent, so that no walk can loop."""
    place = np.arange(len(splits))
    sound = (np.minimum(left, right) > place) & (np.maximum(left, right) < len(splits))
    return len(splits) > 0 and bool((sound & (feature >= 0) & (feature < features))[splits].all())


def save_skops(estimator: Any, path: Path) -> None:
    skops = import_skops()
    skops.dump(estimator, path)
    if not all(map(is_built_in, skops.get_untrusted_types(file=path))):
        raise LeakgaugeError("It could not be loaded again without trust.")
