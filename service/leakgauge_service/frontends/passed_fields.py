"""What the JSON front and the Open Inference Protocol share in passing an upstream's fields."""

from leakgauge_models.common import Array
from leakgauge_service.core import Core
from leakgauge_service.fields import ReplyFields
from leakgauge_service.ledger import Call
from leakgauge_service.limits.work import VALUES_A_NAMED_SCORE
from leakgauge_service.refusals import Outcome, Refusal


def gets_fields(fields: ReplyFields, call: Call) -> bool:
    """Whether any fields are listed, and this caller's key allows all that they could show."""
    return bool(fields.paths) and all(map(call.caller.may_call, fields.endpoints_needed))


def expect_fields(core: Core, fields: ReplyFields, call: Call, inputs: Array) -> None:
    """Has a call wait for as much room as its reply is likely to take. It refuses nothing."""
    most = core.config.limits.max_values // max(1, len(inputs))
    expected = min(fields.values_a_row, most) // VALUES_A_NAMED_SCORE
    call.named_scores = max(call.named_scores, expected)


def require_size(core: Core, values: int) -> None:
    """Refuses a reply that its fields have made too large.

    Call it once the request is logged and charged. A reply's size depends on its rows' answers, so
    a free refusal would tell of rows that nobody paid for.
    """
    most = core.config.limits.max_values
    if values > most:
        raise Refusal(
            Outcome.TOO_LARGE,
            f"a reply may have {most} values (limits.max_values), and this one's fields take it "
            "past that; its rows were charged; send fewer at once",
        )
