"""How much the latest model leaks beside the one before it, in an officer's words."""

from leakgauge.audits.write.page.numbers import up
from leakgauge.comparisons.brief import trend
from leakgauge.comparisons.comparison import Comparison
from leakgauge.comparisons.figure_change import AUC, FELL, ITEMS, RECITED, ROSE, FigureChange
from leakgauge.comparisons.obstacles import obstacles
from leakgauge.comparisons.series import AuditSeries
from leakgauge.comparisons.stored import StoredAudit


def how_bad(series: AuditSeries) -> str:
    """Gives the one figure that matters most, and the severity."""
    step = series.last_step
    sentences = [_main_figure(step), _severity(step)]
    if series.leakage_rose is False and not trend.has_fallen(step):
        sentences.append(trend.unseen_rise(step))
    return " ".join(filter(None, sentences))


def details(series: AuditSeries) -> list[str]:
    """Gives the other main figures, for the rest of the sheet."""
    step = series.last_step
    sentences = [_of_all_members(step), *_of_recitation(step)]
    if step.after.detection and step.share.aim:
        sentences.insert(1, _mistakes(step))
    sentences = [sentence for sentence in sentences if sentence != _main_figure(step)]
    if series.leakage_rose is False and trend.has_fallen(step):
        sentences.append(trend.unseen_rise(step))
    if any(change.is_loss for change in step.accuracy):
        sentences.append("The model's predictions got worse, by at least one measure.")
    if len(series.audits) > 2:
        sentences.append(_over_the_series(series))
    return list(filter(None, sentences))


def _main_figure(step: Comparison) -> str:
    rise = trend.main_rise(step)
    if rise is None:
        # What a model gives out is graver than who was in its training data.
        recited = _of_recitation(step)
        return recited[0] if _recites(step.after) else _of_all_members(step)
    if rise.measure == ITEMS:
        return _of_items(step)
    if rise.measure == RECITED:
        return _of_answers(step)
    if rise.measure == AUC:
        return (
            "Shown a record that trained the model and one that did not, an attacker tells which "
            "is which "
            f"{rise.after.value:.0%} of the time, up from {rise.before.value:.0%}."
        )
    if rise.group is not None:
        return (
            f"In one group, an attacker can pick out {rise.after.value:.1%} of "
            f"{_members(step.after)}, up from {rise.before.value:.1%}."
        )
    return _of_all_members(step)


def _members(audit: StoredAudit) -> str:
    """Names those whom the model was trained on, without the word “member”."""
    if audit.figures.unit == "persons":
        return "the people whose data trained the model"
    return "the records that trained the model"


def _of_all_members(step: Comparison) -> str:
    latest, share = step.after, step.share
    if latest.detection is not None or share.direction == ROSE:
        now = share.after.value or 0
        return f"An attacker can pick out {now:.1%} of {_members(latest)}{_earlier(step)}."
    if (bound := latest.figures.upper_bound) is None:
        return "How much the latest model leaks is not known."
    earlier = _earlier(step) if share.direction == FELL else ""
    return (
        f"Overall, these attacks pick out at most {up(bound.share)} of {_members(latest)}{earlier}."
    )


def _earlier(step: Comparison) -> str:
    """Gives the earlier share as the end of a sentence, unless the two cannot be compared."""
    share = step.share
    if share.direction is None:
        return ""
    if step.before.detection is None:
        return ", where before it did no better than guessing"
    return _against(step, share, f"{share.before.value:.1%}")


def _against(step: Comparison, change: FigureChange | None, earlier: str) -> str:
    """Gives an earlier figure as the end of a sentence. A fall that may be false is left out."""
    if change is None or (change.size < 0 and any(obstacles(step))):
        return ""
    if change.direction == ROSE:
        return f", up from {earlier}"
    if change.direction == FELL:
        return f", down from {earlier}"
    return f", against {earlier} before"


def _mistakes(step: Comparison) -> str:
    return (
        f"The attacker may wrongly pick {up(step.share.aim)} of those who were not in training, so "
        "blind guessing would score that much."
    )


def _recites(audit: StoredAudit) -> bool:
    return audit.recitation is not None and bool(audit.recitation.detected)


def _of_recitation(step: Comparison) -> list[str]:
    """Says what the latest model repeats, with personal details first."""
    if step.after.recitation is None:
        return []
    if any(audit.recitation and audit.recitation.unexplained_items for audit in step.audits):
        sentences = [_of_items(step), _of_answers(step)]
        return sentences if step.after.recitation.unexplained_items else sentences[::-1]
    return [_of_answers(step)]


def _of_items(step: Comparison) -> str:
    old, new = step.before.recitation, step.after.recitation
    assert new is not None
    earlier = ""
    if old is not None:
        earlier = _against(step, _change_in(ITEMS, step), f"{old.unexplained_items:,}")
    given_out = f"{new.unexplained_items:,}" if new.unexplained_items else "none"
    return (
        f"The model gave out {given_out} of the personal details that were tested, such as "
        f"e-mail addresses{earlier}."
    )


def _of_answers(step: Comparison) -> str:
    old, new = step.before.recitation, step.after.recitation
    assert new is not None
    earlier = ""
    if old is not None:
        earlier = _against(step, _change_in(RECITED, step), f"{old.share_recited:.1%}")
    return (
        f"The model repeats {new.share_recited:.1%} of the tested training texts word for "
        f"word{earlier}."
    )


def _change_in(measure: str, step: Comparison) -> FigureChange | None:
    return next((change for change in step.recitation if change.measure == measure), None)


def _severity(step: Comparison) -> str:
    old, new = step.before.figures.severity, step.after.figures.severity
    if new is None:
        return "The latest audit gave no severity."
    if old == new:
        return f"The severity is still “{new}”."
    has_soundly_fallen = step.before.is_graver_than(step.after) and not any(obstacles(step))
    if step.severity_rose or has_soundly_fallen:
        return f"The severity went from “{old}” to “{new}”."
    return f"The severity is “{new}”."


def _over_the_series(series: AuditSeries) -> str:
    rose = sum(bool(step.rises) for step in series.comparisons)
    text = f"Among the {len(series.audits)} audits, no rise was found from one to the next."
    if rose:
        times = "once" if rose == 1 else f"{rose} times"
        text = f"Among the {len(series.audits)} audits, leakage rose {times}."
    if first := series.audits[0].detection:
        text += f" The first picked out {first.tpr.value:.1%}."
    return text
