"""A .pt2 file of torch.export, loaded from the parts that are known to hold no code."""

import ast
import io
import json
import logging
import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from leakgauge_models.common import Array, LeakgaugeError, some_of
from leakgauge_models.inputs import Port
from leakgauge_models.runtimes.base import ModelOptions
from leakgauge_models.runtimes.pytorch import WRAP_INPUTS
from leakgauge_models.runtimes.pytorch.runtime import TorchRuntime, unwrapped

_MAX_BYTES = 8 * 2**30
_GRAPH, _SAMPLE = r"models/\w+\.json", r"data/sample_inputs/\w+\.pt"
_CONTENTS = r"data/(weights|constants)/\w+_config\.json"
_RAW_TENSOR = r"(weight|tensor)_\d+"
_PLAIN = rf"data/(weights|constants)/{_RAW_TENSOR}|archive_(format|version)|byteorder|\.data/\w+"
_NOTES = r"extra/.*"
# torch evaluates each symbolic size as Python. These are the functions that sizes are made of.
_SIZE_NAMES = re.compile(
    "Symbol|Integer|Float|Rational|Add|Mul|Pow|Max|Min|Abs|Mod|And|Or|Not|Eq|Ne|Equality|Unequality"
    "|(Strict)?(Less|Greater)Than|true|false|oo|int_oo|floor|ceiling|Identity|Piecewise|ExprCondPair"
    "|(Floor|Ceil|Clean|IntTrue|FloatTrue)Div|(Floor|Ceil|Trunc|Round)ToInt|PythonMod|ToFloat"
    r"|PowByNatural|FloatPow|ModularIndexing|[a-z]{1,2}\d+"
)
_SIZE_NODES = (ast.Call, ast.keyword, ast.BinOp, ast.UnaryOp, ast.operator, ast.unaryop, ast.Load)
_SIZE_TEXT = re.compile(r"[a-z]{1,2}\d+|[\d.e+-]+")


class _Unsafe(Exception):
    """A part of a file that could run code. The message names it."""


def load_exported(path: Path, options: ModelOptions) -> TorchRuntime:
    try:
        archive = _rebuilt(path, options.allow_pickle)
    except _Unsafe as part:
        raise LeakgaugeError(
            f"{path} holds {part}, and loading that could run code. "
            "If you trust the file, give --allow-pickle."
        ) from None
    try:
        with _quietly():
            program = torch.export.load(archive)
            module = program.module()
    except RuntimeError:
        raise LeakgaugeError(
            f"{path} is damaged, or torch {torch.__version__} cannot read it. Export it again."
        ) from None
    names = program.graph_signature.user_inputs
    if len(names) != 1:
        raise LeakgaugeError(f"{path} takes {len(names)} inputs. {WRAP_INPUTS} Then export that.")
    example = next(node for node in program.graph.nodes if node.name == names[0]).meta["val"]
    shape = tuple(size if isinstance(size, int) else -1 for size in example.shape)
    dtype = np.dtype(str(example.dtype).removeprefix("torch.").replace("bfloat16", "float32"))
    runtime = TorchRuntime(module, options.output, Port("input", dtype, shape), example.dtype)
    runtime.may_move = True
    return runtime


def save_exported(runtime: TorchRuntime, example: Array, path: Path) -> None:
    module = unwrapped(runtime.module)
    rows = torch.zeros((2, *example.shape[1:]), dtype=runtime.dtype, device=runtime.device)
    with _quietly():
        program = torch.export.export(module, (rows,), dynamic_shapes=({0: torch.export.Dim.AUTO},))
        torch.export.save(program, path)


def _rebuilt(path: Path, trusted: bool) -> io.BytesIO:
    """Copies the checked parts of the file, so that torch can find no part that was not."""
    rebuilt = io.BytesIO()
    with zipfile.ZipFile(path) as source, zipfile.ZipFile(rebuilt, "w") as copy:
        if sum(entry.file_size for entry in source.infolist()) > _MAX_BYTES:
            raise LeakgaugeError(f"{path} unpacks to more than {_MAX_BYTES >> 30} GiB.")
        if not any(
            name.endswith(("archive_format", "_program.json")) for name in source.namelist()
        ):
            raise LeakgaugeError(f"{path} is not a file of torch.export.save.")
        for name in dict.fromkeys(source.namelist()):
            if not name.endswith("/"):
                copy.writestr(
                    name, _checked(name.partition("/")[2] or name, source.read(name), trusted)
                )
    rebuilt.seek(0)
    return rebuilt


def _checked(part: str, content: bytes, trusted: bool) -> bytes:
    if re.fullmatch(f"{_GRAPH}|{_CONTENTS}", part):
        return json.dumps(
            json.loads(content, object_hook=partial(_checked_entry, trusted))
        ).encode()
    if re.fullmatch(_SAMPLE, part):
        return b""  # a pickle of example inputs, which running the model does not need
    if not trusted and not re.fullmatch(f"{_PLAIN}|{_NOTES}", part):
        raise _Unsafe(f"the part {some_of([part])}")
    return content


def _checked_entry(trusted: bool, entry: dict[str, Any]) -> dict[str, Any]:
    """Checks one JSON object of the graph, or of a list of weights."""
    if entry.keys() == {"type", "index"}:
        return {"type": "cpu", "index": None}
    if "guards_code" in entry:
        entry["guards_code"] = []  # Python source that checks the inputs' sizes
    if trusted:
        return entry
    if "path_name" in entry and (
        entry["use_pickle"] or not re.fullmatch(_RAW_TENSOR, entry["path_name"])
    ):
        raise _Unsafe(f"the pickled object {some_of([entry['path_name']])}")
    if "expr_str" in entry and not _is_size(entry["expr_str"]):
        raise _Unsafe("a size that is not plain arithmetic")
    return entry


def _is_size(expression: str) -> bool:
    def allowed(node: ast.AST) -> bool:
        if isinstance(node, ast.Name):
            return _SIZE_NAMES.fullmatch(node.id) is not None
        if isinstance(node, ast.Constant):
            return isinstance(node.value, int | float) or bool(
                _SIZE_TEXT.fullmatch(str(node.value))
            )
        return isinstance(node, _SIZE_NODES)

    return all(map(allowed, ast.walk(ast.parse(expression, mode="eval").body)))


@contextmanager
def _quietly() -> Iterator[None]:
    """Silences the tracebacks and graphs that torch prints beside its error."""
    before = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(before)
