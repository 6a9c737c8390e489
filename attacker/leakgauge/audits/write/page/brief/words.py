"""Phrases and judgements that several parts of the officer's summary share."""

from leakgauge.audits.judge.result import AuditResult

NO_GROUPS = "Groups such as by sex or age were not compared."


def units(result: AuditResult) -> str:
    """What the audit counts."""
    return "people" if result.units.are_persons else "records"


def the_model(result: AuditResult) -> str:
    """What was attacked."""
    return "the model" if result.setup.deployed is None else "a stand-in model"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"


def is_unsettled(result: AuditResult) -> bool:
    """Whether the audit may have missed much, so that a mild result must not be relied on."""
    return bool(
        result.severity == "inconclusive"
        or result.weaknesses
        or result.doubts
        or result.verdict.is_partial
        or result.confounding.confounded
    )


def gives_out_items(result: AuditResult) -> bool:
    """Whether personal items came out that only training explains."""
    return result.recitation is not None and bool(result.recitation.items.unexplained)


def breaks_its_claim(result: AuditResult) -> bool:
    return result.guarantee is not None and result.guarantee.violated
