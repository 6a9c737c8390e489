"""What an audit's processes import, which is most of a small audit's time and memory."""

import os

from sklearn.ensemble import RandomForestClassifier

from helpers import command
from owners import fit_first_half, halves, noisy_table, saved

# Python runs this at the start of every process. It notes each package that the process imports.
WATCHER = """
import os, sys

def note(event, arguments):
    if event == "import":
        with open(os.path.join(os.path.dirname(__file__), f"{os.getpid()}.txt"), "a") as file:
            print(arguments[0].partition(".")[0], file=file)

sys.addaudithook(note)
"""


def test_no_process_of_a_tables_audit_imports_torch(tmp_path):
    table = noisy_table(200)
    forest = fit_first_half(RandomForestClassifier(5, random_state=0), table)
    members, others = halves(table, tmp_path).values()
    (tmp_path / "sitecustomize.py").write_text(WATCHER)
    paths = os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])
    command(
        "leakgauge",
        "audit",
        saved(forest, tmp_path / "model.skops"),
        *("--members", members, "--non-members", others, "--out", tmp_path / "out"),
        *("--pairs", 2, "--workers", 1),
        env={**os.environ, "PYTHONPATH": paths.rstrip(os.pathsep)},
    )
    by_process = [set(file.read_text().split()) for file in tmp_path.glob("*.txt")]
    with_the_model = [packages for packages in by_process if "skops" in packages]
    assert len(with_the_model) == 3  # the client, the service and the worker
    assert not set().union(*by_process) & {"torch", "dask"}
