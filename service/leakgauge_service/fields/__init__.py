"""The fields of an upstream's replies beside its scores and labels, and which of them pass."""

from collections.abc import Collection

from leakgauge_models.common import LeakgaugeError
from leakgauge_models.runtimes import ModelAdapter
from leakgauge_models.runtimes.upstream import CompletionsRuntime, JsonRuntime, RemoteRuntime
from leakgauge_models.tasks import Model
from leakgauge_service.config import ServiceConfig
from leakgauge_service.fields.completions import name_withheld_fields
from leakgauge_service.fields.passing import ReplyFields

__all__ = ["ReplyFields", "inspect_upstream"]


def inspect_upstream(
    model: Model, config: ServiceConfig, labels: Collection[str]
) -> tuple[ReplyFields | None, list[str]]:
    """Returns the fields of a model's replies, if any could pass, and notes for the operator.

    `labels` names the model's outputs of labels. It refuses a `pass_fields` that it cannot honour.
    """
    is_set = bool(config.upstream.pass_fields)
    if not (isinstance(model, ModelAdapter) and isinstance(model.runtime, RemoteRuntime)):
        if is_set:
            raise LeakgaugeError(
                "upstream.pass_fields is for a proxy, and this service runs its own model. "
                "Leave it out, or give --upstream."
            )
        return None, []
    upstream = model.runtime
    if isinstance(upstream, CompletionsRuntime):
        if is_set:
            raise LeakgaugeError(
                "upstream.pass_fields is not for a language model, whose prompts the proxy sends "
                "one by one and with options of its own. Leave it out."
            )
        return None, name_withheld_fields(upstream)
    if is_set and isinstance(upstream, JsonRuntime) and config.http is None:
        raise LeakgaugeError(
            "upstream.pass_fields needs --http, since a JSON upstream's fields pass only in JSON."
        )
    fields = ReplyFields(model, upstream, config, labels)
    return fields, fields.notes
