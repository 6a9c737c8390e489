"""A comparison whose sentences and tables call each class by the owner's name for it."""

from dataclasses import replace
from functools import cached_property

from leakgauge.common.names import shortened
from leakgauge.comparisons.comparison import Comparison
from leakgauge.comparisons.figure_change import FigureChange


class NamedComparison(Comparison):
    """Only the names for display differ. report.json keeps each class's own value."""

    @cached_property
    def accuracy(self) -> list[FigureChange]:
        return list(map(self._with_plain_name, super().accuracy))

    @cached_property
    def group_shares(self) -> list[FigureChange]:
        return list(map(self._with_plain_name, super().group_shares))

    def _with_plain_name(self, change: FigureChange) -> FigureChange:
        names = self.after.figures.about.class_names
        if change.by != "class" or change.group not in names:
            return change
        return replace(change, short_name=shortened(names[change.group], names.values()))
