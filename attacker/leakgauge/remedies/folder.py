"""The folder that `harden` writes. Its marker lists what is finished, and which files are ours."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from pydantic import Field

from leakgauge.audits import folder as audit_folder
from leakgauge.comparisons.stored import FIGURES_FILE
from leakgauge.references.folder import CANDIDATES_FILE
from leakgauge.remedies import trials
from leakgauge.reports.page import REPORT_FILES
from leakgauge_models.common import LeakgaugeError, file_digest
from leakgauge_models.common.ownership import contains, keep_private, remove_files, require_absent
from leakgauge_models.common.settings import Manifest
from leakgauge_models.common.storage import make_private, require_folder, writing
from leakgauge_models.runtimes.saving import MODEL_STEM

BEFORE, AFTER, TRIALS, OPTIONS_FILE = "before", "after", "trials", "options.csv"
_MARKER, _WRITER = ".leakgauge-harden.json", "`leakgauge harden`"
RETRAINING_FILE = "retraining.json"
_RESULTS = (*REPORT_FILES, OPTIONS_FILE, RETRAINING_FILE)


class _Marker(Manifest):
    audited: str = ""  # a hash of what decided the audit in before/, and of its report
    trained: str = ""  # a hash of what decided the model
    model_files: dict[str, str] = Field(default_factory=dict)  # with their hashes


class HardenFolder:
    def __init__(self, path: Path, inputs: Iterable[object]) -> None:
        """Refuses a folder in which a file of the user's would be replaced."""
        require_folder(path)
        self.path, self._marker = path, _Marker()
        if (path / _MARKER).exists():
            self._marker = _Marker.read(path / _MARKER)
        else:
            require_absent((path / name for name in (*_RESULTS, TRIALS, BEFORE, AFTER)), _WRITER)
        if not contains(path / RETRAINING_FILE, b'\n  "not_trained": '):
            require_absent([path / RETRAINING_FILE], _WRITER)
        ours = self._model_files()
        found = [*path.glob(f"{MODEL_STEM}.*"), *(path / name for name in self._marker.model_files)]
        found += [] if any(file.parent != path for file in ours) else [path / MODEL_STEM]
        require_absent((file for file in found if file not in ours), _WRITER)
        replaced = [file.resolve() for file in (*ours, *(path / name for name in _RESULTS))]
        for given in (Path(each).expanduser() for each in inputs if isinstance(each, Path | str)):
            own = given.resolve()
            if any(
                own == file or (own.name == MODEL_STEM and own in file.parents) for file in replaced
            ):
                raise LeakgaugeError(
                    f"{given} is an input, and would be replaced. Choose another --out."
                )

    def begin(self) -> None:
        """Removes earlier results, so that a search which fails leaves no stale ones."""
        self._note()
        remove_files((self.path / name for name in _RESULTS), self.path)
        keep_private(self._kept_files(), self.path)

    def has_audit(self, identity: str) -> bool:
        return (
            self.path / BEFORE / FIGURES_FILE
        ).is_file() and self._marker.audited == self._audit(identity)

    def note_audit(self, identity: str | None) -> None:
        self._note(audited="" if identity is None else self._audit(identity))

    def has_model(self, identity: str) -> bool:
        whole = len(self._model_files()) == len(self._marker.model_files) > 0
        return whole and self._marker.trained == identity

    @property
    def model(self) -> Path:
        """The file or the folder."""
        return self.path / Path(next(iter(self._marker.model_files))).parts[0]

    def remove_model(self) -> bool:
        """Removes an earlier model, with the results of its audit. Gives whether there was one."""
        remove_files(files := self._model_files(), self.path)
        self._note(trained="", model_files={})
        if (self.path / AFTER).exists():
            audit_folder.remove_results(self.path / AFTER)
        return bool(files)

    @contextmanager
    def new_model(self, identity: str) -> Iterator[Path]:
        """Yields a scratch folder, whose files become the model once all are written."""
        self.remove_model()
        with TemporaryDirectory(prefix=".model-", dir=self.path) as name:
            yield (scratch := Path(name))
            files = {
                f.relative_to(scratch).as_posix(): f for f in scratch.rglob("*") if f.is_file()
            }
            require_absent((self.path / name for name in files), _WRITER)
            self._note(trained=identity, model_files={n: file_digest(f) for n, f in files.items()})
            for name, file in files.items():
                make_private(file)  # a library wrote it, and only the scratch folder hid it
                with writing(self.path / name):
                    file.replace(self.path / name)

    def _kept_files(self) -> list[Path]:
        """The private files of an earlier run, which this one may use as they are."""
        return [
            *self._model_files(),
            *audit_folder.private_files(self.path / BEFORE),
            *audit_folder.private_files(self.path / AFTER),
            *trials.stored_files(self.path / TRIALS),
            self.path / TRIALS / CANDIDATES_FILE,
        ]

    def _model_files(self) -> list[Path]:
        """The files of the model that are still as they were written."""
        listed = self._marker.model_files.items()
        inside = (
            (self.path / n, made)
            for n, made in listed
            if n.startswith(MODEL_STEM) and ".." not in n
        )
        return [file for file, made in inside if file.is_file() and file_digest(file) == made]

    def _audit(self, identity: str) -> str:
        return identity + file_digest(self.path / BEFORE / FIGURES_FILE)

    def _note(self, **changes: object) -> None:
        self._marker = self._marker.changed(**changes)
        self._marker.write(self.path / _MARKER)
