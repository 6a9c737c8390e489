"""How harden's figures were measured."""

from collections.abc import Iterator

from leakgauge.audits.write.page import guarantee
from leakgauge.remedies.folder import RETRAINING_FILE
from leakgauge.remedies.result import HardenResult
from leakgauge.remedies.wording import canaries


def paragraphs(result: HardenResult) -> Iterator[str]:
    """Says how the figures were measured, and what they do not cover."""
    trainer = result.trainer
    yield (
        "The search judged each option's quality on members that its trial models had not "
        "trained on. Quality before and after is measured on the non-members. The new model was "
        "attacked afresh, with new reference models that were trained as it was."
    )
    if on_queries := list(canaries.on_queries_near(result)):
        yield " ".join(on_queries)
    if result.after:
        yield "Both audits are in full in before/index.html and after/index.html."
    else:
        yield "The audit is in before/index.html."
    yield from trainer.assumptions
    if copies := result.plan.audit.setup.records.copies:
        yield f"{copies:,} rows that repeat another were left out, of training too."
    if result.after and trainer.privacy:
        yield guarantee.scope()
    elif result.after:
        yield (
            "These settings add no guarantee. They reduce what these attacks find, and an unusual "
            "record can stay far more exposed than its group."
        )
    for option in result.search.failures:
        yield f"{option.name} could not be trained. {RETRAINING_FILE} says why."
