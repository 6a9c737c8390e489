"""The input kinds that exist, and which one a record is."""

from collections.abc import Iterable

from leakgauge_models.common.registry import Registry
from leakgauge_models.inputs.arrays import Arrays
from leakgauge_models.inputs.base import InputKind
from leakgauge_models.inputs.images import Images
from leakgauge_models.inputs.tables import Tables
from leakgauge_models.inputs.texts import Texts

INPUT_KINDS = Registry[type[InputKind]]([Texts, Tables, Images, Arrays, InputKind])


def kind_for(shape: tuple[int, ...], columns: tuple[str, ...] | None) -> type[InputKind] | None:
    """The first input kind that claims a record of this shape and these column names."""
    return next((kind for kind in INPUT_KINDS if kind.claims(shape, columns)), None)


def kind_of_columns(columns: Iterable[str] | None) -> type[InputKind]:
    """The kind of records that have these named columns. Without any, they are plain numbers."""
    names = tuple(columns or ())
    if not names:
        return InputKind
    return kind_for((len(names),), names) or InputKind
