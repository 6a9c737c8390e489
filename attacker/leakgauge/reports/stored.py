"""What `compare` and `lookup` share in reading an audit's report.json."""

from pydantic import ConfigDict

from leakgauge_models.common import Settings


class StoredPart(Settings):
    """Some keys of a report.json. Those with defaults are missing from earlier releases' files."""

    model_config = ConfigDict(extra="ignore")


class StoredReferences(StoredPart):
    matched: bool
    count: int | None = None
