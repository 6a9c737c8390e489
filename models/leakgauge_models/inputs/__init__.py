"""Input kinds: what depends on whether a record is an image, a table's row, a text or an array.

No other package asks which kind a record is. It asks `spec.kind` or `data.kind` for the behaviour
that it needs. To add a kind, subclass `InputKind`, and list it in `INPUT_KINDS`.
"""

from leakgauge_models.inputs.arrays import Arrays
from leakgauge_models.inputs.base import InputKind
from leakgauge_models.inputs.cells import TEXT_INPUT, Columns, as_matrix
from leakgauge_models.inputs.column_types import ColumnType
from leakgauge_models.inputs.disguises import Disguise
from leakgauge_models.inputs.images import Images
from leakgauge_models.inputs.kinds import INPUT_KINDS, kind_of_columns
from leakgauge_models.inputs.layout import Layout, Port
