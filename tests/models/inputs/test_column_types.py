"""A column reaches the model with the type and the values that it was saved with."""

import datetime
import decimal

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import leakgauge
from helpers import opened
from leakgauge import LeakgaugeError
from leakgauge.targets import BudgetedTarget
from leakgauge_models.data import load_data
from leakgauge_models.inputs.base import InvalidInputs
from leakgauge_models.runtimes import ModelOptions, runtime_of
from leakgauge_models.tasks import ModelSpec

DAYS = ["2024-01-31", "2023-02-01", "1999-12-05"]
TIMES = ["2024-01-31 09:30:00", "2024-07-01 23:59:59", "1999-12-05 00:00:00"]
WORDS = ["Oslo", 'a, "b"', "Zürich"]
# Three values of each type, and a missing one where the type has it.
COLUMNS = {
    "int64": pd.Series([1, -7, 2**40]),
    "uint8": pd.Series([0, 3, 255], dtype="uint8"),
    "long integers": pd.Series([2**60, 2**60 + 1, 5]),
    "Int64": pd.Series([1, 2, 3, None], dtype="Int64"),
    "float64": pd.Series([0.1, -1e-7, 3.0, None]),
    "float32": pd.Series([0.1, 2.7, 3.0, None], dtype="float32"),
    "bool": pd.Series([True, False, True]),
    "bool with gaps": pd.Series([True, False, True, np.nan]),
    "text": pd.Series([*WORDS, np.nan]),
    "digits": pd.Series(["007", "07", "1e3"]),
    "datetime": pd.Series(pd.to_datetime(TIMES)),
    "midnights": pd.Series(pd.to_datetime([*DAYS, None])),
    "zoned": pd.Series(pd.to_datetime(TIMES)).dt.tz_localize("Europe/Oslo"),
    "date": pd.Series(map(datetime.date.fromisoformat, DAYS)),
    "time": pd.Series([datetime.time(9, 30), datetime.time(0), datetime.time(23, 59, 1)]),
    "duration": pd.Series(pd.to_timedelta(["1 day", "90 min", "3 s"])),
    "decimal": pd.Series(map(decimal.Decimal, ["1.5", "0.1", "7.2"])),
    "category": pd.Series(pd.Categorical([*WORDS, None], [*WORDS, "unused"], ordered=True)),
    "category of numbers": pd.Series(pd.Categorical([30, 10, 20])),
}
shared_folder = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


@st.composite
def tables(draw):
    kinds = draw(st.lists(st.sampled_from([*COLUMNS]), min_size=1, max_size=3, unique=True))
    rows = st.permutations([*range(8)])
    picked = {k: COLUMNS[k].iloc[np.array(draw(rows)) % len(COLUMNS[k])] for k in kinds}
    return pd.DataFrame({k: column.reset_index(drop=True) for k, column in picked.items()})


def save(table, folder, form):
    labelled, path = table.assign(label=np.arange(len(table)) % 2), folder / f"table.{form}"
    if form == "parquet":
        labelled.to_parquet(path)
    else:
        labelled.to_csv(path, index=False, sep="\t" if form == "tsv" else ",")
    return path


def scores_over_the_wire(serve, model, data):
    with leakgauge.RemoteTarget(serve(model).address) as remote:
        (scores,) = BudgetedTarget(remote).ask("score", data.inputs())
    serve.stop_all()
    return scores


@shared_folder
@given(tables(), st.sampled_from(["csv", "tsv", "parquet"]))
def test_an_encoder_meets_the_values_that_it_was_fitted_on(tmp_path, serve, table, form):
    """It raises an error on any other. A CSV file keeps no type, so these come from the model."""
    table = table.fillna({"midnights": pd.Timestamp(DAYS[0])})  # it cannot be fitted on a NaT
    encoding = make_column_transformer((OneHotEncoder(), [*table]))
    pipeline = make_pipeline(encoding, LogisticRegression()).fit(table, np.arange(8) % 2)
    wanted = runtime_of(pipeline, ModelOptions()).schema
    data = load_data(save(table, tmp_path, form), None, wanted)
    scores = scores_over_the_wire(serve, opened(pipeline, data), data)
    np.testing.assert_allclose(scores, pipeline.predict_proba(table), rtol=1e-5)


@shared_folder
@given(tables(), st.sampled_from(["csv", "parquet"]))
def test_a_function_is_given_the_table_that_pandas_reads(tmp_path, serve, table, form):
    # With nothing to say otherwise, these are numbers, which a float holds to 15 digits.
    table = table.drop(columns="long integers", errors="ignore").assign(number=0.5)
    path, given_frames = save(table, tmp_path, form), []

    def model(frame):
        given_frames.append(frame)
        return np.full(len(frame), 0.5)

    scores_over_the_wire(serve, opened(model, data := load_data(path)), data)
    expected = getattr(pd, f"read_{form}")(path).drop(columns="label")
    pd.testing.assert_frame_equal(given_frames[-1], expected)


def test_types_survive_a_stored_copy(tmp_path):
    table = pd.DataFrame({kind: column[:3] for kind, column in COLUMNS.items()})
    (data := load_data(save(table, tmp_path, "parquet"))).save(tmp_path / "copy.npz")
    assert load_data(tmp_path / "copy.npz").column_types == data.column_types


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        (["31/01/2024", "01/02/2023"], None),
        (["1/31/2024", "2/1/2023"], None),
        (["31.01.2024", "1 Feb 2023"], None),
        (["01/02/2023", "05/12/1999"], None),  # only one reading gives dates that the model met
        (["03/04/2020", "05/06/2020"], "day or the month first"),
        (["31/01/2024", "01/31/2024"], "has the month first"),
        (["2024-01-31", "soon"], "row 3: 'soon' is not a date"),
    ],
)
def test_dates_in_other_spellings(tmp_path, written, cause):
    known = pd.DataFrame({"day": pd.to_datetime(DAYS)})
    pipeline = make_pipeline(OneHotEncoder(), LogisticRegression()).fit(known, [0, 1, 0])
    given = save(pd.DataFrame({"day": written}), tmp_path, "csv"), None
    wanted = runtime_of(pipeline, ModelOptions()).schema
    if cause is None:
        read = load_data(*given, wanted).x[:, 0]
        assert [cell[:10] for cell in read] in (DAYS[:2], DAYS[1:])
    else:
        with pytest.raises(LeakgaugeError, match=cause):
            load_data(*given, wanted)


@pytest.mark.parametrize(("sent", "cause"), [("ab", "lacks 'c'"), ("abcd", "has others too")])
def test_a_request_with_other_columns_is_told_what_is_wrong(sent, cause):
    kind = ModelSpec(shape=(3,), classes=(), columns=("a", "b", "c")).kind
    with pytest.raises(InvalidInputs, match=cause):
        kind.from_tensors({name: np.ones(2) for name in sent}, layout=None)
