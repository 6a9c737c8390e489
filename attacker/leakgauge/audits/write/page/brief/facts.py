"""The short facts of the officer's sheet, and how far each of the EDPB's tests was made."""

from leakgauge.audits.judge.result import AuditResult
from leakgauge.audits.options import GateLimits
from leakgauge.audits.write.page.brief.words import is_unsettled, units
from leakgauge.common.quantities import percent
from leakgauge.reports.coverage import Coverage, Extent, edpb_coverage

LIMIT = "Release limit"


def facts(result: AuditResult) -> dict[str, str]:
    """Gives the owner's words, the date, the numbers and the access that were tested."""
    options = result.setup.options
    stated = {
        **options.about.facts(),
        "Date": result.provenance["finished"][:10],
        "Data": f"{result.members:,} {units(result)} used in training, {result.non_members:,} not",
        "Access tested": _access(result),
    }
    stated[LIMIT] = _limits(options.gate) or "None was set"
    return stated


def _access(result: AuditResult) -> str:
    if result.setup.options.model.predictions is not None:
        return "The model's saved answers"
    source = "Queries to the model, outside its service"
    if result.setup.is_live:
        source = "Queries to a running service"
    elif result.setup.deployed is not None:
        source = "Queries to the stand-in"
    service = result.service
    limits = (
        service.rate,
        service.quota_remaining,
        service.token_rate,
        service.token_quota_remaining,
    )
    if any(limit is not None for limit in limits):
        return f"{source}, with {_answers(result)} and a limit on queries"
    return f"{source}, with {_answers(result)}"


def _answers(result: AuditResult) -> str:
    service = result.service
    if result.read_only_replies:
        return "written replies"
    if service.disclosure.label_only or "score" not in service.endpoints:
        return "bare decisions only"
    if not service.disclosure.is_full:
        return "blurred or shortened answers"
    # Another's service may round its answers without saying so.
    return "its answers as it gives them" if result.setup.is_live else "full and exact answers"


def _limits(gate: GateLimits) -> str:
    limits = []
    if gate.share is not None:
        limits.append(f"{percent(gate.share)} picked out overall")
    if gate.group_share is not None:
        limits.append(f"{percent(gate.group_share)} picked out in any group")
    if gate.auc is not None:
        limits.append(f"{percent(gate.auc)} right in telling which of two was in training")
    return "; ".join(limits)


def coverage(result: AuditResult) -> list[Coverage]:
    """An audit that may have missed much, or that attacked a stand-in, tested only in part."""
    is_whole = not is_unsettled(result) and result.setup.deployed is None
    extent: Extent = "tested" if is_whole else "partly tested"
    if result.recitation is not None and result.recitation.is_tested:
        return edpb_coverage(extent, regurgitation=extent)
    return edpb_coverage(extent)
