import numpy as np
import pandas as pd
import pytest

from leakgauge_models.common import LeakgaugeError, rng_for
from leakgauge_models.data import load_data
from leakgauge_models.inputs import Disguise, cells


def test_each_step_does_to_an_image_what_it_says():
    images = load_data("fashion-mnist").take(slice(50))

    def altered(text, seed=0):
        return images.disguised(Disguise.parse(text), seed).x

    assert ((altered("pixel=1") != images.x).sum(axis=(1, 2, 3)) == 1).all()
    np.testing.assert_array_equal(altered("mirror"), images.x[..., ::-1])
    np.testing.assert_allclose(altered("brightness=0.9"), 0.9 * images.x, atol=0.51)
    grey = (images.x > 80) & (images.x < 170)
    assert (altered("noise=0.05") / 255 - images.inputs())[grey].std() == pytest.approx(
        0.05, rel=0.05
    )
    assert altered("blur=1").std() < 0.95 * images.x.std()
    assert (altered("noise=0.05") == altered("noise=0.05")).all()
    assert (altered("noise=0.05") != altered("noise=0.05", seed=1)).any()


def test_a_table_stays_one_that_its_model_takes(tmp_path):
    random = rng_for(0)
    columns = {
        "weight": np.where(random.random(500) < 0.1, np.nan, random.normal(70, 10, 500)),
        "age": random.integers(18, 90, 500),
        "code": random.choice([10, 20, 50], 500),
        "ward": pd.Categorical(random.integers(5, size=500)),
        "town": random.choice(["a", "b"], 500),
        "label": random.integers(2, size=500),
    }
    pd.DataFrame(columns).to_feather(tmp_path / "rows.feather")
    rows = load_data(tmp_path / "rows.feather")
    before, noisy, nudged = (
        cells.to_frame(each.x, each.column_types)
        for each in (rows, *(rows.disguised(Disguise.parse(t), 0) for t in ("noise=0.5", "cell=1")))
    )
    assert noisy.dtypes.equals(before.dtypes) and noisy.isna().equals(before.isna())
    assert noisy[["ward", "town"]].equals(before[["ward", "town"]]) and {*noisy.code} == {
        10,
        20,
        50,
    }
    assert (noisy.weight - before.weight).std() == pytest.approx(5, rel=0.15)
    assert nudged.drop(columns="weight").equals(before.drop(columns="weight"))
    assert (nudged.weight - before.weight).abs().dropna().between(0.05, 0.15).all()

    pd.DataFrame(columns)[["town", "label"]].to_parquet(tmp_path / "text.parquet")
    with pytest.raises(LeakgaugeError, match="alters a table's numbers"):
        load_data(tmp_path / "text.parquet").disguised(Disguise(noise=0.1), 0)
