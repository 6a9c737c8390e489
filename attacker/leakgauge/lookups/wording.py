"""The answers in plain words. None may say that anyone is safe: an audit cannot show that."""

from collections.abc import Iterator

from leakgauge.common.quantities import percent
from leakgauge.lookups.matching import AuditIndex
from leakgauge.lookups.result import Match
from leakgauge.lookups.stored import Figures
from leakgauge_models.common import printable

CLOSING = (
    "An audit tries only some attacks, so it cannot clear anyone: another attack may identify a "
    "record that these missed. This answer is about individuals. Keep it as private as their data."
)
_LIMITS_OF_DELETING = (
    "Deleting does nothing for the present model or its copies, and whoever can query both the old "
    "model and the new may notice the change. It can also leave similar records more exposed, so "
    "audit the new model."
)
_MODELS = {
    "audited": "The audit",
    "before": "The audit of the model before hardening",
    "after": "The audit of the hardened model",
}
_LOW_RISK = 0.1  # a reader could take a chance below this for none


def heading(figures: Figures, model: str) -> str:
    """Says which audit the answers are from."""
    text = _MODELS[model]
    if finished := figures.provenance.get("finished"):
        text += f", finished on {_one_line(str(finished)[:10])}"
    if figures.severity is not None:
        text += f". Its severity: {_one_line(figures.severity)}"
    return f"{text}."


def answer(match: Match, audit: AuditIndex) -> list[str]:
    """A title, and a paragraph for each of the officer's questions."""
    subject = "the record" if match.person is None else "the person"
    on_recitation = [f"Recited? {_recited(match, subject)}"] if audit.figures.recitation else []
    return [
        _title(match, audit),
        *on_recitation,
        f"Identified? {_identified(match, audit.figures, subject)}",
        f"How exposed? {_exposure(match, audit, subject)}",
        f"If deleted? {_deletion(match, subject)}",
    ]


def ambiguity(asked: str, matches: list[Match]) -> str:
    return f"The id {asked!r} has {len(matches)} meanings here. Check which one you want."


def unknown(asked: str, audit: AuditIndex) -> str:
    text = (
        f"The id {asked!r} is not in this audit, so nothing is known of it. The model may still "
        "have been trained on it: its row may have been left out, merged with a repeat of itself, "
        "filed under another id, or missing from the audit's files."
    )
    if audit.ids_look_like_row_numbers:
        text += " The records seem to be known by row number. Audit with --id to use your own ids."
    if not audit.figures.counts_persons:
        text += " To look up a person who has several records, audit with --person."
    return text


def caveats(figures: Figures) -> Iterator[str]:
    """What limits every answer from this audit."""
    if figures.is_of_recipe:
        yield (
            "This audit attacked a stand-in, which was trained in the same way on a part of the "
            "records. The deployed model was trained on all of them, and was not attacked."
        )
    if figures.is_inconclusive:
        yield (
            "The audit is inconclusive, so anyone may be more exposed than it shows. Its page says "
            "why."
        )
    for doubt in figures.doubts:
        yield f"Leakage may have been hidden. {_one_line(doubt)}"
    for weakness in _weaknesses(figures):
        yield f"The audit is weak, so a risk may be higher than it shows. {_one_line(weakness)}"
    if figures.confounded:
        yield (
            "The audit is confounded: its members can be told from its non-members without the "
            "model. A flag or a risk may come from that, and retraining would not change that part."
        )
    if figures.finding is not None and figures.finding.knows_part_of_training_set:
        yield (
            "The flags and the risks are for an attacker who already knows a part of the training "
            "set. One who does not may find fewer."
        )
    if figures.policy not in (None, "full scores"):
        yield (
            f"The model was tested under this policy: {_one_line(str(figures.policy))}. Someone "
            "who has the model's file, or gets more from it, may identify more."
        )


def _weaknesses(figures: Figures) -> list[str]:
    if figures.weaknesses is not None:
        return figures.weaknesses
    if not figures.references.matched:
        return ["It had no references that were trained as the model was."]
    return []


def _title(match: Match, audit: AuditIndex) -> str:
    # repr() shows a control character or a line break in an id as an escape.
    title = f"{match.kind.capitalize()} {match.id!r}"
    if match.id != match.asked.strip():
        title += f" (you gave {match.asked!r})"
    records = f"{match.records:,} record" + ("" if match.records == 1 else "s")
    if match.kind == "person":
        return f"{title}, who has {records} in this audit."
    if match.person is not None:
        title += f", of the person {match.person!r}. The answers are for that person's {records}"
    if audit.ids_look_like_row_numbers:
        file = "members'" if match.member else "non-members'"
        if "split column" in audit.figures.provenance:
            file = "audit's one"
        title += (
            f". Unless the files had a column of ids, that is its row in the {file} file, where "
            "the first record is 0"
        )
    return f"{title}."


def _recited(match: Match, subject: str) -> str:
    found = []
    if match.recited:
        found.append(f"reproduced an answer of {subject} word for word")
    if match.items_leaked:
        found.append(f"gave out {match.items_leaked:,} of {subject}'s personal items")
    if found:
        text = f"Yes. The model {', and '.join(found)}. recitation.csv has the text."
        if not match.member or match.held_out:
            text += " It may have guessed, or learned that from another record."
    elif match.recited is None or match.held_out:
        return "Not tested."
    else:
        text = (
            "Not in this audit, which leaves out stock answers and asks for one reply. Another "
            "prompt may bring out more."
        )
    if match.items_not_tested:
        text += f" Of the personal items, {match.items_not_tested:,} could not be tested."
    return text


def _identified(match: Match, figures: Figures, subject: str) -> str:
    if match.held_out:
        return (
            f"Not tested. The deployed model was trained on {subject}, but the audit's stand-in "
            "was not, so no flag counts either way. Go by the risk below."
        )
    if not match.member:
        return _of_non_member(match, subject)
    trained = f"The model was trained on {subject}"
    yes = "Yes."
    if figures.is_of_recipe:
        trained = f"The deployed model and the audit's stand-in were both trained on {subject}"
        yes = "Yes, in the stand-in."
    if match.flagged:
        text = f"{yes} {trained}, and the audit's best attack could tell."
        if figures.fpr is not None:
            rate = percent(float(f"{figures.fpr:.2g}"))
            text += f" That attack wrongly picks out about {rate} of non-members, or fewer."
        return text
    if match.flagged_in_group:
        return (
            f"{yes} {trained}, and an attack could tell by a comparison within the same class or "
            "group, though not with everyone. An attacker who knows the group can do the same."
        )
    if not match.scored:
        return f"Not tested. {trained}, but the audit's main attack did not score {subject}."
    if figures.is_inconclusive:
        return f"Not known. {trained}, and no flag was raised, but the audit is inconclusive."
    if figures.is_of_recipe:
        return f"Not in the stand-in, which does not settle it. {trained}. Go by the risk below."
    outcome = "the audit's best attack raised no flag"
    if not figures.flags_anyone:
        outcome = "no attack picked out more members than guessing could, so nobody is flagged"
    text = f"Not by this audit. {trained}, but {outcome}."
    if figures.leakage_detected and not figures.flags_anyone:
        text += " The model does leak all the same, as its page shows."
    return f"{text} That could change with another attack, or the next training run."


def _of_non_member(match: Match, subject: str) -> str:
    given = f"The audit was told that the model was not trained on {subject}"
    if match.flagged or match.flagged_in_group:
        return (
            f"Wrongly flagged. {given}. The attack took {subject} for a member all the same, and "
            "an attacker could act on that. Check that no copy is among the training records."
        )
    outcome = "raised no flag" if match.scored else "gave no score"
    return (
        f"Does not apply. {given}, and the attack {outcome}. The audit cannot tell whether the "
        "same person is in the training set under another id."
    )


def _exposure(match: Match, audit: AuditIndex, subject: str) -> str:
    if match.risk is None:
        return f"Not known. {_why_no_risk(audit)}"
    chance = _chance(match.risk)
    if match.member:
        text = (
            f"The risk is {chance}. That is how often the audit's attack would pick {subject} out, "
            "among models that are trained like this one."
        )
    else:
        text = (
            f"If a model like this one were trained on {subject}, the risk of being picked out by "
            f"the audit's attack would be {chance}."
        )
    if audit.mean_risk is not None:
        text += f" The average member's risk is {_chance(audit.mean_risk)}."
    if match.identified and match.flagged and match.risk < 0.5:
        text += " Whatever the chance was, it did happen here."
    elif match.identified and not match.flagged:
        text += " Attacks within a group are not counted, so the real exposure is higher."
    elif audit.figures.is_inconclusive:
        text += " The audit is inconclusive, so the real figure may be far higher."
    elif audit.figures.doubts or _weaknesses(audit.figures):
        text += " This audit could have missed leakage, so the real figure may be far higher."
    elif match.risk < _LOW_RISK:
        text += " This is an estimate for one attack, and a stronger one may do better."
    return text


def _why_no_risk(audit: AuditIndex) -> str:
    if not audit.has_risk_column:
        return "This risk.csv has no column of risks, as in earlier releases. Audit again for one."
    if audit.figures.is_inconclusive and audit.figures.references.count:
        return "This audit could not estimate it. Mend what made it inconclusive, and audit again."
    if audit.figures.references.count:
        return "This audit's reference models are unlike the model. Its page says how to mend that."
    return (
        "The estimate needs reference models, which are trained for comparison, and this audit had "
        "none. Its page says how to get them."
    )


def _deletion(match: Match, subject: str) -> str:
    if not match.member:
        return (
            "If the model was indeed not trained on this data, deleting it changes nothing in the "
            "model or its copies. It does keep the data out of later training."
        )
    if match.risk is None or match.risk_if_removed is None:
        effect = f"This audit does not show what retraining without {subject} would change."
    else:
        effect = (
            f"Today the chance of being picked out is {_chance(match.risk)}. Once the model is "
            f"retrained without {subject}, the chance of being wrongly picked out would be "
            f"{_chance(match.risk_if_removed)}."
        )
    every_row = "Delete every row about the person, including any repeats."
    return f"{effect} {every_row} {_LIMITS_OF_DELETING}"


def _chance(chance: float) -> str:
    """Never rounds to 0% or 100%, which would claim too much."""
    if chance < 0.01:
        return "under 1%"
    return "over 99%" if chance > 0.99 else f"about {chance:.0%}"


def _one_line(text: str) -> str:
    """Text from a file, in a form that cannot move the cursor or start a line of its own."""
    return printable(" ".join(text.split()))
