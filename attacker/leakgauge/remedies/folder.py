"""The folder that `harden` writes. Its marker lists what is finished, and which files are ours."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from pydantic import Field

from leakgauge.audits import folder as audit_folder
from leakgauge.audits.runner import AuditRunner
from leakgauge.audits.write.settings_file import remove_settings, settings_path, store_settings
from leakgauge.comparisons.stored import StoredAudit
from leakgauge.references.folder import CANDIDATES_FILE
from leakgauge.remedies import trials
from leakgauge.reports.markdown import is_our_summary
from leakgauge.reports.report import FIGURES_FILE, REPORT_FILES, SUMMARY_FILE
from leakgauge_models.common import LeakgaugeError, exclusive_lock, file_digest, say
from leakgauge_models.common.ownership import contains, keep_private, remove_files, require_absent
from leakgauge_models.common.settings import Manifest
from leakgauge_models.common.storage import make_private, require_folder, write_bytes, writing
from leakgauge_models.runtimes.saving import MODEL_STEM

BEFORE = "before"
AFTER = "after"
TRIALS = "trials"
CANARIES = f"{TRIALS}/canaries"
OPTIONS_FILE = "options.csv"
RETRAINING_FILE = "retraining.json"
SCRIPT_FILE = "retrain.py"
# What the script needs beside it, for a torch module.
START_FILE = "retrain-start.pt"
MODULE_FILE = "retrain-module.pkl"
CLEANED_FILE = "cleaned-members.jsonl"  # what a language model's new adapter was trained on
_SCRIPT_FILES = (SCRIPT_FILE, START_FILE, MODULE_FILE, CLEANED_FILE)
_MARKER = ".leakgauge-harden.json"
_WRITER = "`leakgauge harden`"
_RESULTS = (*REPORT_FILES, OPTIONS_FILE, RETRAINING_FILE)


class _Marker(Manifest):
    audited: str = ""  # a hash of what decided the audit in before/, and of its report
    trained: str = ""  # a hash of what decided the model
    model_files: dict[str, str] = Field(default_factory=dict)  # with their hashes
    script_files: dict[str, str] = Field(default_factory=dict)  # likewise


class HardenFolder:
    def __init__(self, path: Path, inputs: Iterable[object], settings: str) -> None:
        """Refuses a folder in which a file of the user's would be replaced.

        `settings` is the text of its settings.toml.
        """
        require_folder(path)
        settings_path(path)
        self.path = path
        self._settings = settings
        self._marker = _Marker()
        if (path / _MARKER).exists():
            self._marker = _Marker.read(path / _MARKER)
        else:
            require_absent((path / name for name in (*_RESULTS, TRIALS, BEFORE, AFTER)), _WRITER)
        if not contains(path / RETRAINING_FILE, b'\n  "not_trained": '):
            require_absent([path / RETRAINING_FILE], _WRITER)
        if not is_our_summary(path / SUMMARY_FILE):
            require_absent([path / SUMMARY_FILE], _WRITER)
        ours = self._model_files()
        self._require_no_other_model(ours)
        script = self._script_files()
        require_absent({path / name for name in _SCRIPT_FILES} - set(script), _WRITER)
        self._require_outside(inputs, [*ours, *script, *(path / name for name in _RESULTS)])

    def _require_no_other_model(self, ours: list[Path]) -> None:
        """Refuses a file under the new model's name that harden did not write, or has changed."""
        found = list(self.path.glob(f"{MODEL_STEM}.*"))
        found += [self.path / name for name in self._marker.model_files]
        is_our_folder = any(file.parent != self.path for file in ours)
        if not is_our_folder:
            found.append(self.path / MODEL_STEM)
        require_absent((file for file in found if file not in ours), _WRITER)

    @staticmethod
    def _require_outside(inputs: Iterable[object], replaced: list[Path]) -> None:
        """Refuses an input that is among the `replaced` files, or is the model's folder."""
        files = [file.resolve() for file in replaced]
        for source in inputs:
            if not isinstance(source, Path | str):
                continue
            path = Path(source).expanduser()
            real = path.resolve()
            is_model_folder = real.name == MODEL_STEM and any(real in f.parents for f in files)
            if real in files or is_model_folder:
                raise LeakgaugeError(
                    f"{path} is an input, and would be replaced. Choose another --out."
                )

    def locked(self) -> AbstractContextManager[None]:
        busy = f"Another command is writing {self.path}. Wait for it."
        return exclusive_lock(self.path / ".lock", busy)

    def begin(self) -> None:
        """Removes earlier results, so that a search which fails leaves no stale ones."""
        self._note()
        remove_files((self.path / name for name in _RESULTS), self.path)
        remove_files(self._script_files(), self.path)
        keep_private(self._kept_files(), self.path)
        store_settings(self.path, self._settings)

    def first_audit(self, audit: AuditRunner) -> StoredAudit:
        """Audits the owner's model into before/, unless that is done."""
        progress = audit.setup.options.progress
        if self.has_audit(audit.identity):
            say("The model's audit is already done.", progress)
        else:
            say("Auditing the model as it is.", progress)
            audit.run()
            self.note_audit(audit.identity)
        return StoredAudit.read(self.path / BEFORE, BEFORE)

    def has_audit(self, identity: str) -> bool:
        """Whether before/ holds the finished audit with this identity."""
        if not (self.path / BEFORE / FIGURES_FILE).is_file():
            return False
        return self._marker.audited == self._audit(identity)

    def note_audit(self, identity: str | None) -> None:
        self._note(audited="" if identity is None else self._audit(identity))

    def has_model(self, identity: str) -> bool:
        """Whether the folder holds all the files of the model with this identity."""
        listed = self._marker.model_files
        is_whole = bool(listed) and len(self._model_files()) == len(listed)
        return is_whole and self._marker.trained == identity

    @property
    def model(self) -> Path:
        """The path of the written model, which is a file or a folder."""
        return self.path / Path(next(iter(self._marker.model_files))).parts[0]

    @property
    def model_hashes(self) -> dict[str, str]:
        """The hash of each file of the written model, by its name."""
        return dict(self._marker.model_files)

    def remove_model(self) -> bool:
        """Removes an earlier model, with the results of its audit. Gives whether there was one."""
        files = self._model_files()
        remove_files(files, self.path)
        self._note(trained="", model_files={})
        if (self.path / AFTER).exists():
            audit_folder.remove_results(self.path / AFTER)
            remove_settings(self.path / AFTER)
        return bool(files)

    @contextmanager
    def new_model(self, identity: str) -> Iterator[Path]:
        """Yields a scratch folder, whose files become the model once all are written."""
        self.remove_model()
        with TemporaryDirectory(prefix=".model-", dir=self.path) as folder:
            scratch = Path(folder)
            yield scratch
            written = (file for file in scratch.rglob("*") if file.is_file())
            files = {file.relative_to(scratch).as_posix(): file for file in written}
            require_absent((self.path / name for name in files), _WRITER)
            hashes = {name: file_digest(file) for name, file in files.items()}
            self._note(trained=identity, model_files=hashes)
            for name, file in files.items():
                make_private(file)  # a library wrote it, and only the scratch folder hid it
                with writing(self.path / name):
                    file.replace(self.path / name)

    def write_script(self, files: Mapping[str, bytes]) -> None:
        """Writes the script that trains the model again, and the files that it needs."""
        require_absent((self.path / name for name in files), _WRITER)
        hashes = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
        self._note(script_files=hashes)
        for name, content in files.items():
            write_bytes(self.path / name, content)

    def _script_files(self) -> list[Path]:
        """The script and its files, as far as they are still as they were written."""
        files = (self.path / name for name in _SCRIPT_FILES)
        hashes = self._marker.script_files
        return [
            file for file in files if file.is_file() and file_digest(file) == hashes.get(file.name)
        ]

    def _kept_files(self) -> list[Path]:
        """The private files of an earlier run, which this one may use as they are."""
        return [
            *self._model_files(),
            *audit_folder.private_files(self.path / BEFORE),
            *audit_folder.private_files(self.path / AFTER),
            *trials.stored_files(self.path / TRIALS),
            self.path / TRIALS / CANDIDATES_FILE,
            *trials.stored_files(self.path / CANARIES),
            self.path / CANARIES / CANDIDATES_FILE,
        ]

    def _model_files(self) -> list[Path]:
        """The files of the model that are still as they were written."""
        files = []
        for name, written_hash in self._marker.model_files.items():
            file = self.path / name
            is_inside = name.startswith(MODEL_STEM) and ".." not in name
            if is_inside and file.is_file() and file_digest(file) == written_hash:
                files.append(file)
        return files

    def _audit(self, identity: str) -> str:
        return identity + file_digest(self.path / BEFORE / FIGURES_FILE)

    def _note(self, **changes: object) -> None:
        self._marker = self._marker.changed(**changes)
        self._marker.write(self.path / _MARKER)
