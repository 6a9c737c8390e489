"""A user's function is the one in the file that she named, as that file and its imports are now."""

import os
import py_compile
import sys

import numpy as np
import pytest
from sklearn.tree import DecisionTreeClassifier

import leakgauge
from helpers import opened, records
from leakgauge import LeakgaugeError
from leakgauge_models.runtimes.user_code import import_function
from owners import fit_first_half, halves, noisy_table

TABLE = noisy_table(100)
TRAINER = """from sklearn.tree import DecisionTreeClassifier
def fit(x, y):
    from settings import DEPTH
    return DecisionTreeClassifier(max_depth=DEPTH, random_state=0).fit(x, y)
"""


@pytest.fixture(autouse=True)
def own_imports(monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    yield
    for name in ("train", "settings"):
        sys.modules.pop(name, None)


def test_files_of_one_name_in_two_folders_are_kept_apart(tmp_path):
    for folder, slope in (("base", 1), ("dp", 2)):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "settings.py").write_text(f"SLOPE = {slope}")
        (tmp_path / folder / "train.py").write_text(
            "import settings\ndef load():\n"
            f"    return lambda x: {10 * slope} * settings.SLOPE * x[:, 0]\n"
        )
    sample = records(np.ones((2, 1)), [0, 1])
    models = [opened(f"{tmp_path}/{name}/train.py:load", sample) for name in ("base", "dp", "base")]
    assert [model.predict(sample.x)[0, 1] for model in models] == [10, 40, 10]


@pytest.mark.parametrize("cached_before", [False, True])
@pytest.mark.parametrize(
    ("name", "source"),
    [
        ("train.py", "def depth():\n    import settings\n    return settings.DEPTH"),
        ("train.py", "import settings\ndef depth():\n    return settings.DEPTH"),
        ("train", "from settings import DEPTH\ndef depth():\n    return DEPTH"),
    ],
    ids=["inside the function", "at the top", "named as a module"],
)
def test_an_edit_that_keeps_a_files_size_and_time_is_seen(
    tmp_path, monkeypatch, name, source, cached_before
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    (tmp_path / "train.py").write_text(source)
    settings = tmp_path / "settings.py"
    for depth in (2, 9):
        settings.write_text(f"DEPTH = {depth}")
        os.utime(settings, (1e9, 1e9))
        if cached_before and depth == 2:
            py_compile.compile(settings, invalidation_mode=py_compile.PycInvalidationMode.TIMESTAMP)
        assert import_function(f"{name}:depth").call() == depth


@pytest.mark.usefixtures("in_process")
def test_an_edit_to_a_file_that_the_trainer_imports_gives_new_references(tmp_path):
    (tmp_path / "train.py").write_text(TRAINER)

    def audited(depth):
        (tmp_path / "settings.py").write_text(f"DEPTH = {depth}")
        given = {"trainer": f"{tmp_path}/train.py:fit", "pairs": 2, "methods": ["rmia"]}
        model = fit_first_half(DecisionTreeClassifier(random_state=0), TABLE)
        leakgauge.audit(model, out=tmp_path / "out", **halves(TABLE), **given)
        file = tmp_path / "out/references/models/pair000a.safetensors"
        return file.stat().st_mtime_ns, (tmp_path / "out/runs/rmia/scores.csv").read_text()

    first, again, edited = audited(2), audited(2), audited(9)
    assert again == first and edited[1] != first[1]


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("import absent_library", "ModuleNotFoundError: No module named 'absent_library'"),
        ("def load(:", "SyntaxError"),
        ("raise SystemExit(2)", "exits while it is imported"),
        ("def load():\n    return 1 / 0", "ZeroDivisionError"),
        ("def load():\n    return {}", "A dict is not a model"),
    ],
)
def test_a_fault_in_the_users_code_is_named(tmp_path, source, cause):
    (tmp_path / "train.py").write_text(source)
    with pytest.raises(LeakgaugeError, match=cause):
        opened(f"{tmp_path}/train.py:load")
