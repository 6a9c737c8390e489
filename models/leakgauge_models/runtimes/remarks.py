"""Warnings about a model, for an audit's page."""

from typing import NamedTuple

# The share of members with values that the model never met, from which an audit has a doubt.
# Fewer may be those of a validation split.
MANY_UNKNOWN = 0.05


class Remark(NamedTuple):
    """A warning about a model or its records, with the remedy.

    It quotes no record, since an audit's page may be shared. A doubt is one that could hide
    leakage. It keeps an audit from passing a gate, and makes any severity but high inconclusive.
    """

    text: str
    is_doubt: bool = False
