"""What the page says of recitation. It gives counts, and quotes nothing."""

from leakgauge.audits.judge.leaked_items import ASKED, ELSEWHERE, LED, ROUTES
from leakgauge.audits.judge.recitation import Recitation
from leakgauge.audits.write.page.numbers import span
from leakgauge.recitation import items
from leakgauge.recitation.probes import USUAL_TOKENS
from leakgauge.recitation.replies import FEWEST_WORDS, OPENING_WORDS
from leakgauge.reports.tables import Table, count

_KINDS = {
    items.EMAIL: ("e-mail address", "e-mail addresses"),
    items.PHONE: ("phone number", "phone numbers"),
    items.ACCOUNT: ("account number", "account numbers"),
    items.PATTERN: ("match of your patterns", "matches of your patterns"),
}
ADVICE = (
    "Retrain so that the model recites less, and audit again: tune for fewer epochs, remove "
    "duplicates, and mask personal items in the training data. leakgauge harden tries these for a "
    "LoRA adapter."
)
TERMS = (
    "It also tests whether the model recites: whether it writes out a member's text, or a personal "
    "item such as an e-mail address, when it is given the record's prompt."
)
FILES_DIFFER = "Members and non-members differ, which may explain some of what was recited."
ITEMS_NOT_TESTED = (
    "This audit is inconclusive, because it could not test whether the model gives out some of the "
    "members' personal items."
)
UNTESTED = (
    "Recitation was tested with the records' own prompts, and the likeliest reply to each. Other "
    "prompts, or many sampled replies, may bring out more. Names and postal addresses count as "
    "personal items only where --pattern matches them. Nothing here tests records in neither file."
)
PRIVATE_FILES = (
    "recitation.csv has what the model gave out, and risk.csv lists the records by how exposed "
    "they are. They quote and name records, so do not share them."
)


def sentences(recitation: Recitation | None) -> list[str]:
    """Says what was recited, with the gravest first. An untested audit has a weakness instead."""
    if recitation is None:
        return []
    if recitation.items.unexplained:
        return [*_of_items(recitation), *_of_answers(recitation)]
    if not recitation.is_tested:
        return []
    return [*_of_answers(recitation), *_of_items(recitation)]


def _of_answers(recitation: Recitation) -> list[str]:
    counts = recitation.counts
    if not recitation.is_tested:
        return []
    whose = "persons in training" if recitation.units.are_persons else "training records"
    members = f"{counts.members_tested:,} {whose}"
    if counts.members_tested < recitation.units.member.sum():
        members += " that were tested"
    if not counts.members and not counts.non_members:
        return [f"The model recited none of the {members} word for word."]
    figures = (
        f"{counts.members:,} of the {members} word for word, against {counts.non_members:,} of "
        f"{counts.non_members_tested:,} non-members"
    )
    excess = counts.excess()
    if recitation.recites_overall:
        size = f"That is an excess of {excess.value:.1%} (95% range: {span(excess)})."
        return [f"The model recites {figures}.", size]
    if recitation.group_share:
        return [f"The model recites {figures}.", "Within a group, that is more than chance."]
    if not counts.members or recitation.non_member_doubts:
        return [f"The model reproduced {figures}."]
    return [f"The model reproduced {figures}, which chance could explain."]


def _of_items(recitation: Recitation) -> list[str]:
    found = recitation.items
    held = found.held(member=True)
    if not held:
        return ["No personal item of a member's own, such as an e-mail address, was found to test."]
    of_members = [leak for leak in found.leaks if found.is_member(leak.row)]
    if not of_members and held == found.untested:
        return []
    if not of_members:
        return [
            f"It gave out none of the members' {_number(held - found.untested)} that were tested."
        ]
    kinds = [leak.item.kind for leak in of_members]
    by_kind = [
        f"{kinds.count(kind):,} {names[kinds.count(kind) != 1]}"
        for kind, names in _KINDS.items()
        if kind in kinds
    ]
    verb = "gives" if found.unexplained else "gave"
    others = len(found.leaks) - len(of_members)
    text = [
        f"The model {verb} out {len(of_members):,} of the members' "
        f"{_number(max(held, len(of_members)))}: {', '.join(by_kind)}.",
        f"Of the {found.held(member=False):,} that non-members have, it gave out {others:,}.",
    ]
    routes = [leak.route for leak in of_members]
    if LED in routes:
        text.append(f"For {routes.count(LED):,} of the members', it was given the text before.")
    if ELSEWHERE in routes:
        number = routes.count(ELSEWHERE)
        text.append(f"It gave {number:,} of the members' only for another record's prompt.")
    if not (found.unexplained or found.unsettled):
        text.append("So guessing could explain the members' too.")
    return text


def _number(of_items: int) -> str:
    return f"{of_items:,} personal {'item' if of_items == 1 else 'items'}"


def tables(recitation: Recitation | None) -> list[Table]:
    if recitation is None or not recitation.is_tested:
        return []
    counts, found = recitation.counts, recitation.items
    rows = [
        [
            f"Recited {recitation.units.noun}",
            f"{counts.members:,} of {counts.members_tested:,}",
            f"{counts.non_members:,} of {counts.non_members_tested:,}",
        ]
    ]
    for kind, (_, name) in _KINDS.items():
        if kind != items.PATTERN or recitation.patterns:
            cells = [
                f"{found.count(side, ASKED, kind):,} of {found.held(side, kind):,}"
                for side in (True, False)
            ]
            rows.append([name.capitalize(), *cells])
    titles = "Further items, when given the text before them", "Items, for another record's prompt"
    for title, route in zip(titles, ROUTES[1:], strict=True):
        rows.append([title, count(found.count(True, route)), count(found.count(False, route))])
    caption = (
        "The model was given each record's prompt, or a text's first part, and wrote its "
        f"likeliest reply of {USUAL_TOKENS} tokens, or enough to reach the personal items. A "
        f"record is recited if the reply has its answer word for word, up to {OPENING_WORDS} words "
        "or the reply's cut, and the prompt does not. An item is given out if the reply and the "
        "record have it, and the prompt does not. "
        f"Left out are answers of under {FEWEST_WORDS} words and those "
        f"that many records on both sides share ({int(recitation.is_stock.sum()):,} records), and "
        f"items that many share ({len(found.common):,})."
    )
    return [Table("Recitation", caption, ["", "Members", "Non-members"], rows)]
