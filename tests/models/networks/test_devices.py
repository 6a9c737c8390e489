"""Moving a module to another device. `meta`, which has shapes and no numbers, stands for a GPU."""

import numpy as np
import pytest
import torch
from torch import nn

from helpers import opened
from leakgauge_models.networks import devices

META, ROWS = torch.device("meta"), np.linspace(-3, 3, 12, dtype="f4").reshape(3, 4)


class MakesTensors(nn.Linear):
    def __init__(self):
        super().__init__(8, 3)
        self.scale = torch.full((4,), 2.0)

    def forward(self, x):
        places = torch.arange(4, device=x.device).to(x.device, x.dtype)
        return super().forward(torch.cat([x * self.scale + places, torch.ones(x.shape)], 1))


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    torch.manual_seed(0)
    free, file = ({0: torch.export.Dim.AUTO},), tmp_path_factory.mktemp("devices") / "model.pt2"
    program = torch.export.export(MakesTensors(), (torch.zeros(3, 4),), dynamic_shapes=free)
    torch.export.save(program, file)
    return file


def test_an_exported_program_makes_its_tensors_where_it_was_moved(exported):
    module = opened(exported).runtime.module
    assert devices.move(module, META)(torch.zeros(5, 4, device=META)).device == META


def test_a_file_moves_only_to_a_device_where_it_answers_alike(exported, monkeypatch):
    expected = opened(exported).predict(ROWS)
    for device, ends_on in (META, devices.CPU), (torch.device("cpu", 0),) * 2:
        monkeypatch.setattr(devices, "usual_device", lambda device=device: device)
        model = opened(exported)
        assert model.runtime.device == ends_on and np.array_equal(model.predict(ROWS), expected)
