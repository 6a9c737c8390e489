"""Notices an endpoint that shares its requests out among several models."""

import logging

from leakgauge_models.common import ModelFailed, some_of

logger = logging.getLogger(__name__)


class SplitTraffic(ModelFailed):
    """The replies of one endpoint came from different models."""


class Deployments:
    """Follows which of an endpoint's models answers, by the name that its replies give.

    An attack compares a record's replies with each other and with one set of thresholds. A mixture
    of models blurs both, so it can look safer than any one of them.
    """

    def __init__(self, endpoint: str, remedy: str) -> None:
        self._endpoint = endpoint
        self._remedy = remedy
        self.first: str | None = None
        self.may_mix = False  # as behind a proxy, which must go on serving during a rollout
        self._has_warned = False

    def note(self, name: str) -> None:
        """Takes the name from one reply. Raises SplitTraffic if it is not the first one's."""
        if self.first is None:
            self.first = name
        if name == self.first:
            return
        finding = (
            f"{self._endpoint} answers with more than one model ({some_of([self.first, name])}), "
            "and their mixed replies could hide leakage."
        )
        if not self.may_mix:
            raise SplitTraffic(f"{finding} {self._remedy}")
        if not self._has_warned:
            self._has_warned = True
            logger.warning("Warning: %s Audit each model directly, and not this proxy.", finding)
