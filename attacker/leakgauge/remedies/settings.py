"""The part of a settings file that is harden's own: its limits, its cut-off and its ε."""

from typing import Any

from leakgauge.audits.options import AuditOptions
from leakgauge.audits.read.settings.keys import HARDEN
from leakgauge.audits.write.settings_text import as_share, settings_text
from leakgauge.remedies.cut_off import CutOff
from leakgauge.remedies.limits import KEEP_NAMES, Limits
from leakgauge.remedies.plan import HardenGoal
from leakgauge_models.tasks.traits import ACCURACY, R_SQUARED

# --max-accuracy-drop is another way to limit these.
_BY_DROP = (ACCURACY, R_SQUARED)


def combined_limits(from_file: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """Overrides the file's limits one by one, so that a flag on one measure lifts no other."""
    written = Limits.parse(from_file.get("keep"), from_file.get("max_accuracy_drop"))
    typed = Limits.parse(given.get("keep"), given.get("max_accuracy_drop"))
    stated = dict(written.stated)
    drop = given.get("max_accuracy_drop")
    if typed.is_drop_stated or any(typed.stated.get(measure) is not None for measure in _BY_DROP):
        for measure in _BY_DROP:
            stated.pop(measure, None)
    else:
        drop = from_file.get("max_accuracy_drop")
    stated.update(typed.stated)
    keep = {KEEP_NAMES[measure]: limit for measure, limit in stated.items()}
    return {"keep": keep, "max_accuracy_drop": drop}


def harden_settings(options: AuditOptions, goal: HardenGoal) -> str:
    """Gives the text of the settings.toml of `harden`."""
    limits = goal.limits
    goals = {
        "max_accuracy_drop": as_share(limits.accuracy_drop) if limits.is_drop_stated else None,
        "keep": [
            f"{KEEP_NAMES[measure]}={'none' if limit is None else limit}"
            for measure, limit in limits.stated.items()
        ],
        "cut_off": None if goal.cut_off is None else _as_typed(goal.cut_off),
    }
    return settings_text(HARDEN, options, goal.privacy, goals)


def _as_typed(cut_off: CutOff) -> str:
    number = as_share(cut_off.value) if cut_off.is_percentage else cut_off.value
    return str(number) if cut_off.class_name is None else f"{cut_off.class_name}={number}"
