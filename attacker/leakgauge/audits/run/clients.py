"""Names the client of each run. Each run comes as a new client, as a stranger would."""

from leakgauge.audits.run.resuming import Start
from leakgauge.targets.base import new_tag

_TAG_LENGTH = 6


class ClientNames:
    def __init__(self, start: Start) -> None:
        self._prefix = self._suffix = ""
        if start.setup.is_live:
            # An operator can then tell one audit's clients from another's.
            self._prefix = f"audit-{start.tag[:_TAG_LENGTH]}-"
        elif start.is_resumed:
            # Our own service's log is kept, and with it the quota that each name has used.
            self._suffix = f"-{new_tag()[:_TAG_LENGTH]}"

    def of(self, run: str) -> str:
        return f"{self._prefix}{run}{self._suffix}"
