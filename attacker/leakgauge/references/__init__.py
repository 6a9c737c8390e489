"""Models trained offline, like the target, on known parts of the candidates."""

from leakgauge.references.building import build_references
from leakgauge.references.folder import ReferenceFolder
from leakgauge.references.reference_set import References, mean_where
from leakgauge.references.workers import Workers
