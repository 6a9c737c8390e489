"""Trains a differentially private EBM (Nori et al., 2021), and copies it into scikit-learn's parts.

An EBM, or explainable boosting machine, adds up one score for each column's value. interpret trains
it. interpret's own object is never kept: the model that is returned holds only `public`, which
owes nothing to the members, and the noisy scores.
"""

import warnings
from typing import Any

import numpy as np

from leakgauge_models.common import Array
from leakgauge_models.training.public_tables import PublicTable


def private_ebm(
    x: Any, y: Array, public: PublicTable, settings: dict[str, Any], seed: int | None
) -> Any:
    """Trains the model, as a Pipeline. With a `seed` its noise can be repeated and taken out.

    `y` [N] has a regressor's labels, or indexes into `public.classes`. `settings` are interpret's.
    """
    from sklearn.pipeline import Pipeline
    from sklearn.preprocessing import OneHotEncoder

    binning, levels = _public_binning(public)
    codes = binning.transform(x)  # [N, the columns that are used]
    # Row i has each column's code i, or else its last.
    every_level = np.array([[min(i, n - 1) for n in levels] for i in range(max(levels))], float)
    every_level[:, len(public.numbers) :] -= 1  # the code of an unlisted text is -1

    weights, intercepts = [], []
    for number, target in enumerate(_targets(y, public)):
        own_seed = None if seed is None else (seed + number) % 2**31
        ebm = _fitted_ebm(codes, target, every_level, len(public.numbers), settings, own_seed)
        scores = ebm.eval_terms(every_level)
        weights.append(np.concatenate([scores[:n, column] for column, n in enumerate(levels)]))
        intercepts.append(ebm.intercept_[0])
    total = _total(np.array(weights), np.array(intercepts), public)
    one_hot = OneHotEncoder().fit(every_level)
    return Pipeline([("bins", binning), ("one_hot", one_hot), ("total", total)])


def _targets(y: Array, public: PublicTable) -> list[Array]:
    """Gives each EBM's targets [N], from 0 to 1."""
    if public.range is not None:
        low, high = public.range
        return [(np.clip(y, low, high) - low) / (high - low)]
    if public.models == 1:
        return [y.astype(float)]
    return [(y == number).astype(float) for number in range(public.models)]


def _total(weights: Array, intercepts: Array, public: PublicTable) -> Any:
    """Makes the last step, which adds up the scores [EBMs, codes] and applies the logistic curve.

    It is never fitted. These two classes are the ones in scikit-learn that predict in just this
    way: SGDClassifier scales the chances of several classes to add up to 1, and an MLP of one unit
    stretches the curve over a range.
    """
    from sklearn.linear_model import SGDClassifier
    from sklearn.neural_network import MLPRegressor

    if public.range is None:
        total = SGDClassifier(loss="log_loss")
        total.coef_, total.intercept_ = weights, intercepts
        total.classes_ = np.array(public.classes)
    else:
        low, high = public.range
        total = MLPRegressor(hidden_layer_sizes=(1,), activation="logistic")
        total.coefs_ = [weights.T, np.array([[high - low]])]
        total.intercepts_ = [intercepts, np.array([low])]
        total.n_layers_, total.n_outputs_, total.out_activation_ = 3, 1, "identity"
    total.n_features_in_ = weights.shape[1]
    return total


def _public_binning(public: PublicTable) -> tuple[Any, list[int]]:
    """Makes the step that codes each cell's bin or category, and counts each column's codes."""
    import pandas as pd
    from sklearn.compose import ColumnTransformer
    from sklearn.impute import SimpleImputer
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import KBinsDiscretizer, OrdinalEncoder

    numbers, texts = public.numbers, public.texts
    bin_counts = [len(column.cuts) + 1 for column in numbers]
    categories = [list(column.categories) for column in texts]
    in_bins = make_pipeline(
        SimpleImputer(), KBinsDiscretizer(bin_counts, encode="ordinal", strategy="uniform")
    )
    in_categories = OrdinalEncoder(
        categories=categories, handle_unknown="use_encoded_value", unknown_value=-1
    )
    if not public.has_nullable_text:
        # pandas makes floats of a column that is all missing, which the encoder would refuse.
        imputer = SimpleImputer(strategy="constant", fill_value="")
        in_categories = make_pipeline(imputer, in_categories)
    binning = ColumnTransformer(
        [
            ("numbers", in_bins, [column.place for column in numbers]),
            ("texts", in_categories, [column.place for column in texts]),
        ]
    )
    # It is fitted to two made-up rows, and then given the public values.
    rows = pd.DataFrame([[0.0] * public.width, [1.0] * public.width])
    for text in texts:
        rows[text.place] = text.categories[0]
    binning.fit(rows.set_axis(list(public.columns), axis=1) if public.columns else rows.to_numpy())
    if numbers:
        imputer, bins = binning.named_transformers_["numbers"]
        imputer.statistics_ = np.array([column.if_missing for column in numbers], float)
        for number, column in enumerate(numbers):
            bins.bin_edges_[number] = np.array([-np.inf, *column.cuts, np.inf])
    return binning, bin_counts + [len(names) + 1 for names in categories]


def _fitted_ebm(
    codes: Array,
    target: Array,
    every_level: Array,
    numbers: int,
    settings: dict[str, Any],
    seed: int | None,
) -> Any:
    """Fits interpret's classifier to targets from 0 to 1. The first columns are the `numbers`."""
    from interpret.privacy import DPExplainableBoostingClassifier

    # interpret reads the categories, the classes and the largest weight from its rows, with no
    # noise. So made-up rows come first, which fix all three whoever the members are.
    made_up = np.full(len(every_level), 1e-6)
    made_up[:2] = 1
    # A record is a row of each class, with weights that add up to 1. So its gradient is at most 1,
    # as the noise assumes. interpret's regressor has no such bound, since it clips no residual.
    x = np.concatenate([every_level, codes, codes])
    y = np.r_[np.arange(len(every_level)) % 2, np.zeros(len(codes)), np.ones(len(codes))]
    weights = np.r_[made_up, 1 - target, target]
    ebm = DPExplainableBoostingClassifier(
        feature_types=["continuous"] * numbers + ["nominal"] * (x.shape[1] - numbers),
        privacy_bounds={i: (-0.5, every_level[-1, i] + 0.5) for i in range(numbers)},
        random_state=seed,
        n_jobs=1,
        **settings,
    )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Privacy violation: using a fixed random_state")
        kept = weights > 0
        return ebm.fit(x[kept], y[kept].astype(int), sample_weight=weights[kept])
