"""All that a user may say about a model, as one flat set of keys."""

from collections.abc import Sequence
from typing import Self

from leakgauge_models.runtimes.boosters.options import BoosterOptions
from leakgauge_models.runtimes.estimators.options import EstimatorOptions
from leakgauge_models.runtimes.pytorch.options import TorchOptions
from leakgauge_models.runtimes.server_options import CompletionsServerOptions
from leakgauge_models.runtimes.text.options import AddedToken


class ModelOptions(CompletionsServerOptions, BoosterOptions, TorchOptions, EstimatorOptions):
    """The keys of `model_options`, of --model-option, and of a service's [model] table.

    It declares no key itself. Each belongs to the class of one family of formats, and a format's
    code is typed against that class alone. To give a new format options, subclass
    `GeneralOptions` beside it, and add that class to the bases here.
    """


class BaseOptions(ModelOptions):
    """The options of a text model's base and references, with the tokens that the model added.

    An audit works those tokens out, so they are no key that a user can give.
    """

    added_tokens: tuple[AddedToken, ...] = ()

    @classmethod
    def with_tokens(cls, options: ModelOptions, tokens: Sequence[AddedToken]) -> Self:
        return cls(**{**vars(options), "added_tokens": tokens})

    def wanted_tokens(self) -> tuple[AddedToken, ...]:
        return self.added_tokens

    def shared_with_base(self) -> Self:
        return self.with_tokens(super().shared_with_base(), self.added_tokens)
