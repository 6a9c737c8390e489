"""Families of scikit-learn models, which stand in for a table model whose recipe is not known.

A family has a few settings, each with a short list of values. These lists bound the search for the
member that answers most like the model. Stored references are filed under the settings' names and
values, so a change to what they mean needs a new name.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import numpy as np

from leakgauge_models.common import Array

Values = Mapping[str, Any]  # a value for each setting of a family


class Family(ABC):
    name: ClassVar[str]
    title: ClassVar[str]  # as in "the references are …"
    ladders: ClassVar[Mapping[str, tuple[Any, ...]]]  # each setting's values, in order
    start: ClassVar[Values]  # where a search begins
    # A change to `start` that answers so unlike it that the family could wrongly lose without it.
    other_start: ClassVar[Values | None] = None

    @abstractmethod
    def estimator(self, values: Values, predicts_numbers: bool, seed: int) -> Any:
        """Makes an estimator that is not fitted yet."""

    def stages(
        self, values: Values, predicts_numbers: bool, seed: int, x: Array, y: Array
    ) -> Iterator[tuple[Values, Any]]:
        """Fits one estimator. A family that trains in rounds yields it after more and more."""
        yield values, self.estimator(values, predicts_numbers, seed).fit(x, y)


class Forests(Family):
    name = "forest"
    title = "forests"
    ladders: ClassVar = {
        "min_samples_leaf": (1, 2, 4, 8, 16, 32, 64),
        "max_depth": (None, 14, 10, 8, 6, 4, 3),
        "extra_trees": (False, True),
        "max_features": ("sqrt", 0.5, 1.0),
    }
    start: ClassVar = {
        "n_estimators": 100,
        "extra_trees": False,
        "min_samples_leaf": 1,
        "max_depth": None,
        "max_features": "sqrt",
    }
    other_start: ClassVar = {"min_samples_leaf": 2, "extra_trees": True}

    def estimator(self, values: Values, predicts_numbers: bool, seed: int) -> Any:
        from sklearn import ensemble

        settings = dict(values)
        if settings.pop("extra_trees"):
            kinds = ensemble.ExtraTreesClassifier, ensemble.ExtraTreesRegressor
        else:
            kinds = ensemble.RandomForestClassifier, ensemble.RandomForestRegressor
        return _for_task(*kinds, predicts_numbers)(random_state=seed, **settings)


class BoostedTrees(Family):
    name = "boosted-trees"
    title = "gradient-boosted trees"
    ladders: ClassVar = {
        "max_depth": (1, 2, 3, 4, 6, 9, 14),
        "min_samples_leaf": (1, 5, 20, 50),
        "l2_regularization": (0.0, 1.0, 5.0),
    }
    start: ClassVar = {
        "max_depth": 6,
        "min_samples_leaf": 5,
        "l2_regularization": 1.0,
        "learning_rate": 0.25,
        "max_iter": 40,
    }
    # Few rounds at a high rate fit much as many do at a low one, and take less time.
    _ROUNDS = (4, 8, 12, 18, 27, 40, 60, 90, 135, 200)

    def estimator(self, values: Values, predicts_numbers: bool, seed: int) -> Any:
        from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

        kind = _for_task(
            HistGradientBoostingClassifier, HistGradientBoostingRegressor, predicts_numbers
        )
        return kind(
            max_leaf_nodes=48, max_features=0.8, early_stopping=False, random_state=seed, **values
        )

    def stages(
        self, values: Values, predicts_numbers: bool, seed: int, x: Array, y: Array
    ) -> Iterator[tuple[Values, Any]]:
        estimator = self.estimator(values, predicts_numbers, seed)
        for rounds in self._ROUNDS:
            estimator.set_params(max_iter=rounds, warm_start=True).fit(x, y)
            yield {**values, "max_iter": rounds}, estimator


class Networks(Family):
    name = "network"
    title = "multilayer perceptrons"
    ladders: ClassVar = {
        "hidden_layer_sizes": ((24,), (100,), (64, 32), (128, 64)),
        "alpha": (0.001, 0.1, 1.0),
    }
    start: ClassVar = {
        "hidden_layer_sizes": (100,),
        "alpha": 0.001,
        "learning_rate_init": 0.005,
        "max_iter": 90,
    }
    other_start: ClassVar = {"hidden_layer_sizes": (64, 32)}
    _EPOCHS = (4, 8, 12, 18, 27, 40, 60, 90, 135, 200)
    _MAX_ROWS_SEEN = 3_000_000  # in all epochs together

    def estimator(self, values: Values, predicts_numbers: bool, seed: int) -> Any:
        from sklearn.neural_network import MLPClassifier, MLPRegressor

        kind = _for_task(MLPClassifier, MLPRegressor, predicts_numbers)
        return kind(n_iter_no_change=max(self._EPOCHS), random_state=seed, **values)

    def stages(
        self, values: Values, predicts_numbers: bool, seed: int, x: Array, y: Array
    ) -> Iterator[tuple[Values, Any]]:
        estimator = self.estimator(values, predicts_numbers, seed)
        # With a plain seed, each call would shuffle the rows in the same way.
        estimator.set_params(random_state=np.random.RandomState(seed), warm_start=True)
        done = 0
        for epochs in self._EPOCHS:
            estimator.set_params(max_iter=epochs - done).fit(x, y)
            done = epochs
            yield {**values, "max_iter": epochs}, estimator
            if epochs * len(x) > self._MAX_ROWS_SEEN:
                return


class LinearModels(Family):
    name = "linear"
    title = "linear models"
    ladders: ClassVar = {"penalty": (0.001, 0.1, 1.0, 10.0, 100.0)}
    start: ClassVar = {"penalty": 1.0}

    def estimator(self, values: Values, predicts_numbers: bool, seed: int) -> Any:
        from sklearn.linear_model import LogisticRegression, Ridge

        if predicts_numbers:
            return Ridge(alpha=values["penalty"])
        return LogisticRegression(C=1 / values["penalty"], max_iter=300)


class SingleTrees(Family):
    name = "tree"
    title = "single decision trees"
    ladders: ClassVar = {
        "max_depth": (None, 12, 8, 6, 5, 4, 3, 2),
        "min_samples_leaf": (1, 2, 5, 10, 20, 50),
    }
    start: ClassVar = {"max_depth": 8, "min_samples_leaf": 1}

    def estimator(self, values: Values, predicts_numbers: bool, seed: int) -> Any:
        from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

        kind = _for_task(DecisionTreeClassifier, DecisionTreeRegressor, predicts_numbers)
        return kind(random_state=seed, **values)


def _for_task(classifier: Any, regressor: Any, predicts_numbers: bool) -> Any:
    return regressor if predicts_numbers else classifier


FAMILIES: Mapping[str, Family] = {
    family.name: family
    for family in (Forests(), BoostedTrees(), Networks(), LinearModels(), SingleTrees())
}
