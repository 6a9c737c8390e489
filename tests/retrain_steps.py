"""Has harden write one option's model and its script, with no search, and runs that script."""

import runpy
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from unittest.mock import patch

import leakgauge
from leakgauge.audits.options import AuditOptions
from leakgauge.audits.preparing import prepared
from leakgauge.remedies.audit_options import copied_model, for_new_model
from leakgauge.remedies.folder import HardenFolder
from leakgauge.remedies.new_model import write_model
from leakgauge.remedies.plan import HardenPlan
from leakgauge.remedies.script import script_files
from leakgauge_models.training import Trainer
from remedy_steps import planned


@dataclass
class Written:
    plan: HardenPlan
    options: AuditOptions
    trainer: Trainer
    model: Path | None = None

    def write(self):
        """Trains the model and writes it with its script, in place of any earlier ones."""
        folder, records = (
            HardenFolder(self.options.out, (), settings=""),
            self.plan.audit.setup.records,
        )
        folder.begin()
        with folder.new_model("a test's") as scratch:
            like = copied_model(self.options)
            write_model(self.trainer, records, like, self.options.seed, scratch)
        self.model = folder.model
        folder.write_script(script_files(self.trainer, records, self.options, self.model))

    @property
    def script(self):
        return self.model.with_name("retrain.py")

    @property
    def retrained(self):
        """Where the script writes by default."""
        return self.model.with_stem("retrained")

    def audit(self, model, name):
        """Audits a model as harden audits the one that it wrote."""
        options = replace(for_new_model(self.options, model, self.trainer), canaries=0)
        options = replace(options, out=self.options.out.with_name(name))
        with prepared(options, self.trainer) as audit:
            return audit.run()


@contextmanager
def hardened(model, files, out, remedy, **more):
    """`remedy` is settings, or a function from the plan to the new model's trainer."""
    quick = {"pairs": 2, "methods": ["rmia"]}
    with planned(model, files, out, **quick | more) as (plan, options):
        trainer = remedy(plan) if callable(remedy) else plan.trainer.with_settings(remedy)
        written = Written(plan, options, trainer)
        written.write()
        yield written


def run_apart(script, *arguments):
    """Runs a script in a process of its own, from a folder that has nothing to do with it."""
    command = [sys.executable, str(script), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, cwd=script.anchor, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


def run_here(script, *arguments):
    """Runs a script in this process, which is far quicker."""
    with patch("sys.argv", [script.name, *map(str, arguments)]), patch("sys.path", [*sys.path]):
        runpy.run_path(str(script), run_name="__main__")


def changes(before, after, out):
    """The figures that `compare` finds to have changed, by measure and group."""
    (comparison,) = leakgauge.compare([before, after], out=out).figures["steps"]
    figures = [*comparison["leakage"], *comparison["accuracy"]]
    return {
        (figure["measure"], figure["group"]): figure["change"]["value"]
        for figure in figures
        if figure["direction"] in ("rose", "fell")
    }


def require_tidy(script):
    """Fails unless ruff passes the script, both as its checker and as its formatter."""
    ruff = [sys.executable, "-m", "ruff"]
    rules = ["--extend-select", "E,W,F,I,B,UP,SIM,C4,PTH,RET"]
    for command in (["check", *rules], ["format", "--diff"]):
        arguments = [*ruff, *command, "--isolated", "--no-cache", str(script)]
        done = subprocess.run(arguments, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stdout + done.stderr
