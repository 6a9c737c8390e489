"""What `harden` found, as report.json and the private retraining.json have it."""

import json
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from leakgauge.comparisons.series import comparison_document
from leakgauge.remedies.folder import RETRAINING_FILE, SCRIPT_FILE
from leakgauge.remedies.instructions import code_for
from leakgauge.remedies.options import Option
from leakgauge.remedies.result import HardenResult
from leakgauge_models.common.storage import FORMAT


def document(result: HardenResult) -> dict[str, Any]:
    """The figures for report.json. As in an audit's, none is of a small group."""
    search, comparison = result.search, result.comparison
    before, after = result.severities
    worst = result.worst_groups
    written = result.instructions if search.chosen else None
    return {
        "severity": {"before": before, "after": after},
        "weakness_accepted": result.weakness_accepted,
        "max_accuracy_drop": result.goal.limits.accuracy_drop,
        "limits": result.limits,
        "model": result.model_file,
        "chosen": search.chosen.name if search.chosen else None,
        "nearest": result.shown.name if result.shown and not search.chosen else None,
        "script": SCRIPT_FILE if result.model_file else None,
        "settings": _as_json(written.settings) if written else None,
        "code": written.code if written else None,
        "within_limit": _is_within_limits(result),
        "measures": {cost.measure: cost.document(result.rounding) for cost in result.costs},
        "cut_off": None if result.are_decisions_private else decisions_document(result),
        "distilled": result.after is not None and result.trainer.distillation is not None,
        "calibrated": result.after is not None and result.trainer.curve is not None,
        "model_type": dict(zip(("before", "after"), result.model_types, strict=True)),
        "gate_failures": result.failures,
        "guarantee": result.guarantee.model_dump() if result.guarantee else None,
        "canaries": {**result.canaries.document(), "stay_exposed": result.canaries_stay_exposed},
        "comparison": comparison_document(comparison) if comparison else None,
        "worst_group": worst and {"before": worst[0].document(), "after": worst[1].document()},
        "unnamed_group_is_worst": {
            audit.name: audit.figures.unnamed_group_is_worst for audit in result.audits
        },
        "quotas": {audit.name: result.quotas(audit) for audit in result.audits},
        "options": [_option_document(result, option) for option in search.tried],
        "missed_limit": {
            option.name: result.rounding.of_each(drops) for option, drops in search.misses.items()
        },
        "not_trained": {option.name: f"See {RETRAINING_FILE}." for option in search.failures},
    }


def private_document(result: HardenResult) -> dict[str, Any]:
    """The settings in full, and why options failed: a library's error may quote a record."""
    whole = code_for(result.trainer, result.shown.settings) if result.shown else None
    return {
        "format": FORMAT,
        "option": result.shown.name if result.shown else None,
        "settings": _as_json(whole.settings) if whole else None,
        "code": whole.code if whole else None,
        "cut_off": decisions_document(result),
        "moved_scores": [asdict(score) for score in result.moved_scores],
        "not_trained": {option.name: why for option, why in result.search.failures.items()},
    }


def decisions_document(result: HardenResult) -> dict[str, Any] | None:
    if result.decisions is None:
        return None
    other = result.decisions_of_other_class
    return result.decisions.document() | {"other_class": other.document() if other else None}


def _is_within_limits(result: HardenResult) -> bool | None:
    """None where no limit was shown to be missed, but not all could be checked."""
    if result.past_limit or result.lost:
        return False
    is_checked = all(cost.is_kept for cost in result.costs if cost.limit is not None)
    return True if result.comparison and is_checked else None


def _option_document(result: HardenResult, option: Option) -> dict[str, Any]:
    estimate = result.search.estimates[option]
    measures, rounding = result.estimated_measures, result.rounding
    return {
        "name": option.name,
        "settings": _as_json(result.shareable(option.settings)),
        "status": result.status(option),
        "models": estimate.models,
        "identified": estimate.identified,
        "worst_group": estimate.worst_group,
        "accuracies": rounding.of_each({name: estimate.accuracies[name] for name in measures}),
        "drops": rounding.of_each({name: estimate.drops[name].value for name in measures}),
    }


def _as_json(settings: Mapping[str, Any] | None) -> dict[str, Any] | None:
    if settings is None:
        return None
    return {key: _storable(value) for key, value in settings.items()}


def _storable(setting: Any) -> Any:
    """The setting, or its repr where JSON cannot hold it, as for an estimator from a search."""
    try:
        json.dumps(setting, allow_nan=False)
    except (TypeError, ValueError):
        return repr(setting)
    return setting
