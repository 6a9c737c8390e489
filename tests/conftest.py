"""A small real target with its references, and real services on loopback."""

import os
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from hypothesis import settings

import leakgauge
from browsers import chromium
from chat_models import write_chat_models
from leakgauge.targets import BudgetedTarget
from leakgauge.targets.remote.service import RemoteTarget
from leakgauge_models.data import Dataset, load_data
from leakgauge_models.data.membership import members_among, read_membership
from leakgauge_models.training import Recipe
from leakgauge_service.config import ServiceConfig
from leakgauge_service.models.loading import open_served
from leakgauge_service.models.served_network import ServedNetwork
from leakgauge_service.models.target_folder import train_target
from leakgauge_service.monitor import sequential
from leakgauge_service.server.listeners import serving
from one_process import one_process
from owners import write_clinic
from text_models import write_language_models

settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"


def pytest_collection_modifyitems(items):
    """Puts the slow files first, so that two workers end together."""
    items.sort(key=lambda item: item.path.parent.name not in ("e2e", "audits", "studies"))


@pytest.fixture(scope="session", autouse=True)
def secrets_kept_apart(tmp_path_factory):
    """Keeps the services' secrets out of the home folder."""
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))


@dataclass
class World:
    folder: Path
    candidates: Dataset

    def __getattr__(self, name):
        files = {"data": "data.npz", "auxiliary": "auxiliary.npz", "truth": "target/membership.csv"}
        return self.folder / files.get(name, name)

    def member(self, ids):
        return members_among(ids, read_membership(self.truth), self.truth)


@pytest.fixture(scope="session")
def world(tmp_path_factory):
    """1,000 Fashion-MNIST candidates at 14×14. `stranger` is a target that saw none of them."""
    images = load_data("fashion-mnist")
    images = Dataset(images.x[:, :, ::2, ::2].copy(), images.y, images.ids, images.classes)
    made = World(tmp_path_factory.mktemp("world"), images.take(slice(1000)))
    made.candidates.save(made.data)
    images.take(slice(1000, 1600)).save(made.auxiliary)
    images.take(slice(2000, 3000)).save(made.folder / "others.npz")
    recipe = Recipe(arch="mlp", epochs=30, batch_size=50, learning_rate=0.01)
    train_target(str(made.data), recipe, made.target)
    train_target(str(made.folder / "others.npz"), recipe, made.stranger)
    recipe_file = made.target / "recipe.json"
    leakgauge.rank(made.data, recipe=recipe_file, auxiliary=made.auxiliary, pairs=4, out=made.refs)
    return made


@pytest.fixture(scope="session")
def clinic(tmp_path_factory):
    """A folder with train.csv, test.csv and a random-forest Pipeline in model.skops."""
    write_clinic(folder := tmp_path_factory.mktemp("clinic"))
    return folder


@pytest.fixture(scope="session")
def language(tmp_path_factory):
    """A folder with the tiny language models base/ and tuned/, members.jsonl and others.jsonl."""
    write_language_models(folder := tmp_path_factory.mktemp("language"))
    return folder


@pytest.fixture(scope="session")
def chat(tmp_path_factory):
    """A folder with a tiny chat model base/, its adapter tuned/, members.jsonl and others.jsonl."""
    write_chat_models(folder := tmp_path_factory.mktemp("chat"))
    return folder


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def in_process():
    with one_process():
        yield


@pytest.fixture
def noiseless_block(monkeypatch):
    """Takes the noise out of the block in this process, so that its time is known."""
    monkeypatch.setattr(sequential, "_random", SimpleNamespace(expovariate=lambda _: 0.0))


@pytest.fixture
def serve(tmp_path):
    """Starts a service around a model or a TARGET folder, with the given configuration."""
    numbers = count()
    with ExitStack() as stack:

        def start(model, training_set=None, log=None, ordinary=None, **config):
            if isinstance(model, Path):
                training_set = load_data(model / "members.npz")
                model = ServedNetwork.load(model / "model.safetensors")
            checked = ServiceConfig.checked(
                {"listen": "127.0.0.1:0", "metrics": "127.0.0.1:0", **config}
            )
            log = log or tmp_path / f"log{next(numbers)}.sqlite"
            return stack.enter_context(serving(model, checked, log, training_set, ordinary))

        start.stop_all = stack.close
        yield start


@pytest.fixture
def served_scores(serve):
    """Serves a MODEL as `serve` would, and gives what Score answers for the file of members."""

    def scores(source, members, **options):
        config = ServiceConfig.checked({"members": str(members), "model": options})
        served = open_served(str(source), config)
        data = served.training_set.shaped_for(served.model.spec, "The model")
        with RemoteTarget(serve(served.model, served.training_set).address) as target:
            target.describe(data)
            return BudgetedTarget(target).ask("score", data.inputs())[0]

    return scores
