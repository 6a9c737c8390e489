"""The options of an XGBoost, LightGBM or CatBoost model."""

from pydantic import Field

from leakgauge_models.runtimes.general_options import GeneralOptions


class BoosterOptions(GeneralOptions):
    rounds: int | None = Field(default=None, ge=1)  # predict with only so many of the first
