"""A .pt2 file runs no code of its own without --allow-pickle, and runs on a CPU."""

import io
import json
import pickle
import re
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from helpers import opened
from leakgauge import LeakgaugeError

X = np.eye(3, dtype=np.float32)
GRAPH, CONSTANTS = "models/model.json", "data/constants/model_constants_config.json"


class Scaled(nn.Linear):
    def forward(self, x):
        return super().forward(x) * torch.tensor([2.0, 3.0]) + torch.ones(2, device=x.device)


class Touches:
    """Unpickling it makes an empty file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.fixture(scope="module")
def exported():
    """A module, and the parts of its archive by name."""
    module, rows = Scaled(3, 2), ({0: torch.export.Dim.AUTO},)
    program = torch.export.export(module, (torch.tensor(X),), dynamic_shapes=rows)
    torch.export.save(program, file := io.BytesIO())
    with zipfile.ZipFile(file) as archive:
        parts = {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}
    if CONSTANTS not in parts:
        pytest.skip("this torch writes an older layout")
    return module, parts


def written(parts, folder):
    with zipfile.ZipFile(folder / "m.pt2", "w") as archive:
        for name, content in parts.items():
            archive.writestr(f"m/{name}", content)
    return folder / "m.pt2"


def with_constant(parts, name, content, use_pickle):
    listing = json.loads(parts[CONSTANTS])
    entry = {"path_name": name, "is_param": False, "use_pickle": use_pickle, "tensor_meta": None}
    listing["config"]["extra"] = entry
    return {**parts, CONSTANTS: json.dumps(listing), f"data/constants/{name}": content}


@pytest.mark.parametrize("name", ["opaque_obj_0", "custom_obj_0", "tensor_9"])
@pytest.mark.parametrize("use_pickle", [True, False])
def test_a_pickled_constant_is_not_loaded(exported, tmp_path, name, use_pickle):
    content = pickle.dumps(Touches(mark := tmp_path / "ran"))
    path = written(with_constant(exported[1], name, content, use_pickle), tmp_path)
    raw_tensor = (name, use_pickle) == ("tensor_9", False)
    with pytest.raises(LeakgaugeError, match="Cannot load" if raw_tensor else "--allow-pickle"):
        opened(path)
    assert not mark.exists()


@pytest.mark.parametrize("part", ["data/aotinductor/model/x.so", "data/weights/model.pt"])
def test_a_part_that_is_not_known_to_be_safe_is_refused(exported, tmp_path, part):
    with pytest.raises(LeakgaugeError, match=f"{part}.*--allow-pickle"):
        opened(written({**exported[1], part: b""}, tmp_path))


def test_code_in_a_size_is_refused_and_in_a_guard_or_a_sample_is_not_run(exported, tmp_path):
    parts, mark = exported[1], tmp_path / "ran"
    code = f"open({str(mark)!r}, 'w')"
    sized = re.sub(r'(?<="expr_str": ")[^"]*', code, parts[GRAPH].decode())
    with pytest.raises(LeakgaugeError, match="not plain arithmetic"):
        opened(written({**parts, GRAPH: sized}, tmp_path))
    torch.save(Touches(mark), sample := io.BytesIO())
    guarded = json.dumps({**json.loads(parts[GRAPH]), "guards_code": [code]})
    changed = {GRAPH: guarded, "data/sample_inputs/model.pt": sample.getvalue()}
    assert opened(written(parts | changed, tmp_path)).predict(X).shape == (3, 2)
    assert not mark.exists()


def test_a_program_that_names_a_gpu_runs_on_the_cpu(exported, tmp_path):
    module, parts = exported
    cpu, cuda = b'{"type": "cpu", "index": null}', b'{"type": "cuda", "index": 1}'
    assert cpu in parts[GRAPH] and cpu in parts[CONSTANTS]
    moved = {name: content.replace(cpu, cuda) for name, content in parts.items()}
    expected = module(torch.tensor(X)).detach()
    np.testing.assert_allclose(opened(written(moved, tmp_path)).predict(X), expected, rtol=1e-5)


@pytest.mark.parametrize("part", [GRAPH, CONSTANTS, "data/weights/weight_0", "archive_version"])
def test_a_damaged_file_is_named_and_nothing_is_printed(exported, tmp_path, part, capfd, caplog):
    with pytest.raises(LeakgaugeError, match=r"m\.pt2"):
        opened(written({**exported[1], part: b"{}"}, tmp_path))
    assert (*capfd.readouterr(), caplog.text) == ("", "", "")
