"""The monitor's work on a request that needs no counts: its points, and its matches."""

from concurrent.futures import Executor, Future

from leakgauge_models.common import Array
from leakgauge_service.monitor.design import NEAR_DUPLICATES, Design
from leakgauge_service.monitor.training_records import NO_MATCHES, Matches


class Queries:
    """A request's rows. Their points and their matches are each worked out once, when needed."""

    def __init__(self, design: Design, fingerprints: Array, inputs: Array) -> None:
        self.fingerprints = fingerprints
        self._design = design
        self._inputs = inputs
        self._points: Array | None = None
        self._matches: Matches | None = None
        self._matching: Future[Matches] | None = None

    def match_in_background(self, threads: Executor) -> None:
        records = self._design.records
        if records is not None:
            self._matching = threads.submit(records.match, self.fingerprints, self._inputs)

    @property
    def is_in_background(self) -> bool:
        return self._matching is not None

    def prepare(self) -> None:
        """Does now whatever work is not going on in the background."""
        if NEAR_DUPLICATES in self._design.rules:
            self.points()
        if not self.is_in_background:
            self.matches()

    def points(self) -> Array:
        """Returns the rows' projections, in which near-duplicates are found."""
        if self._points is None:
            sketches = self._design.kind.sketches(self._inputs, self.fingerprints)
            self._points = self._design.project(sketches)
        return self._points

    def matches(self) -> Matches:
        records = self._design.records
        if records is None:
            return NO_MATCHES
        if self._matching is not None:
            return self._matching.result()
        if self._matches is None:
            self._matches = records.match(self.fingerprints, self._inputs)
        return self._matches

    def wait(self) -> None:
        """Waits for any work in the background, however it ends."""
        if self._matching is not None:
            self._matching.exception()
