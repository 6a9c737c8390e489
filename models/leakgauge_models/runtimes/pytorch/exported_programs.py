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
from typing import Any, NamedTuple

import numpy as np
import torch

from leakgauge_models.common import LeakgaugeError, some_of
from leakgauge_models.inputs import Port
from leakgauge_models.runtimes.base import NOTE
from leakgauge_models.runtimes.pytorch.modules import WRAP_INPUTS
from leakgauge_models.runtimes.pytorch.notes import note_of, set_note

_MAX_BYTES = 8 * 2**30
# The names of the parts of such a file, which is a zip archive.
_GRAPH = r"models/\w+\.json"
_SAMPLE = r"data/sample_inputs/\w+\.pt"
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


class ExportedProgram(NamedTuple):
    module: torch.nn.Module
    port: Port  # its one input
    dtype: torch.dtype  # of that input. The port has NumPy's nearest type


def load_exported(path: Path, trusted: bool) -> ExportedProgram:
    """Loads a .pt2 file. Unless it is `trusted`, one with a part that could run code is refused."""
    try:
        archive = _rebuilt(path, trusted)
    except _Unsafe as part:
        raise LeakgaugeError(
            f"{path} holds {part}, and loading that could run code. "
            "If you trust the file, give --allow-pickle."
        ) from None
    extra_files = {NOTE: ""}
    try:
        with _quietly():
            program = torch.export.load(archive, extra_files=extra_files)
            module = program.module()
    except RuntimeError:
        raise LeakgaugeError(
            f"{path} is damaged, or torch {torch.__version__} cannot read it. Export it again."
        ) from None
    set_note(module, extra_files)
    names = program.graph_signature.user_inputs
    if len(names) != 1:
        raise LeakgaugeError(f"{path} takes {len(names)} inputs. {WRAP_INPUTS} Then export that.")
    example = next(node for node in program.graph.nodes if node.name == names[0]).meta["val"]
    shape = tuple(size if isinstance(size, int) else -1 for size in example.shape)
    dtype = np.dtype(str(example.dtype).removeprefix("torch.").replace("bfloat16", "float32"))
    return ExportedProgram(module, Port("input", dtype, shape), example.dtype)


def save_exported(module: torch.nn.Module, batch: torch.Tensor, path: Path) -> None:
    """Exports a module for inputs like `batch`, with any number of rows."""
    any_rows = ({0: torch.export.Dim.AUTO},)
    with _quietly():
        program = torch.export.export(module, (batch,), dynamic_shapes=any_rows)
        torch.export.save(program, path, extra_files=note_of(module))


def _rebuilt(path: Path, trusted: bool) -> io.BytesIO:
    """Copies the checked parts of the file, so that torch can find no part that was not."""
    rebuilt = io.BytesIO()
    with zipfile.ZipFile(path) as source, zipfile.ZipFile(rebuilt, "w") as copy:
        if sum(entry.file_size for entry in source.infolist()) > _MAX_BYTES:
            raise LeakgaugeError(f"{path} unpacks to more than {_MAX_BYTES >> 30} GiB.")
        names = dict.fromkeys(source.namelist())
        if not any(name.endswith(("archive_format", "_program.json")) for name in names):
            raise LeakgaugeError(f"{path} is not a file of torch.export.save.")
        for name in names:
            if not name.endswith("/"):
                part = name.partition("/")[2] or name  # without the archive's top folder
                copy.writestr(name, _checked(part, source.read(name), trusted))
    rebuilt.seek(0)
    return rebuilt


def _checked(part: str, content: bytes, trusted: bool) -> bytes:
    """Returns the content to keep of one part, or raises _Unsafe."""
    if re.fullmatch(f"{_GRAPH}|{_CONTENTS}", part):
        document = json.loads(content, object_hook=partial(_checked_entry, trusted))
        return json.dumps(document).encode()
    if re.fullmatch(_SAMPLE, part):
        return b""  # a pickle of example inputs, which running the model does not need
    if not trusted and not re.fullmatch(f"{_PLAIN}|{_NOTES}", part):
        raise _Unsafe(f"the part {some_of([part])}")
    return content


def _checked_entry(trusted: bool, entry: dict[str, Any]) -> dict[str, Any]:
    """Checks one JSON object of the graph, or of a list of weights."""
    if entry.keys() == {"type", "index"}:  # a device, which this machine may lack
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
    """Whether a symbolic size is plain arithmetic, and so is safe to evaluate."""

    def allowed(node: ast.AST) -> bool:
        if isinstance(node, ast.Name):
            return _SIZE_NAMES.fullmatch(node.id) is not None
        if isinstance(node, ast.Constant):
            is_number = isinstance(node.value, int | float)
            return is_number or _SIZE_TEXT.fullmatch(str(node.value)) is not None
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
