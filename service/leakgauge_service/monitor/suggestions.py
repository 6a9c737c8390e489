"""Settings that would suit each client's past traffic, as TOML to add to a configuration.

A log has attackers in it too, and settings that suit one would let it through. So a client whose
traffic looks like an attack gets its settings only as comments.
"""

import math
import textwrap
from collections.abc import Sequence
from pathlib import Path

from scipy.stats import beta

from leakgauge_models.common import LeakgaugeError
from leakgauge_service.log.usage import STRETCH, Usage, usage_by_client
from leakgauge_service.monitor.design import NEAR_DUPLICATES, RISKY_RECORDS, USUAL_SHARE

# A share comes from a short list, since a client can feel the block that rests on it.
_SHARES = (USUAL_SHARE, 0.01, 0.02, 0.03, 0.05, 0.07, 0.1, 0.15, 0.2, 0.3, 0.5, 0.7, 0.9, 0.99)
_CONFIDENCE = 0.99
_HEADROOM = 2  # a quota allows so many times the client's past pace
_SECONDS_A_DAY = 86_400
# An attacker who tries candidates, and does not hide, matches on about half of its queries.
_ATTACKING_SHARE = 0.3
_SEARCHING_SHARE = 0.5  # of near-duplicates
_MIN_QUERIES = 100  # a share of fewer would say whether particular records are members
_WIDTH = 98


def suggested_settings(logs: Sequence[Path], days: int) -> str:
    """Returns an `honest_share` for each client in the logs, and quotas for so many more days."""
    usages, end = usage_by_client(logs)
    if not usages:
        raise LeakgaugeError(
            "No query has been answered in this log. Serve your usual traffic for a while, with "
            "enforce.dry_run if you want to try the block, and then ask again."
        )
    sees_matches = any(usage.matches for usage in usages.values())
    introduction = (
        "Add this to the end of the service's configuration, for the clients that you trust. An "
        "attacker who hides well looks honest in a log. First take out any lines that already "
        "set the same for a client. A quota counts all queries ever, so each "
        f"is what the client has spent, plus {days:,} days at twice its pace. Renew them by then."
    )
    if not sees_matches:
        introduction += (
            " No query matched a training record, so no honest_share is suggested. Check that the "
            "service was given its training set."
        )
    sections = [_comment(introduction)]
    for client, usage in usages.items():
        share = _honest_share(usage) if sees_matches else None
        sections.append(_section(client, usage, share, days / _days_seen(usage, end)))
    return "\n\n".join(sections)


def _section(client: str, usage: Usage, share: float | None, periods: float) -> str:
    """Words one client's settings. Its quotas last `periods` times as long as it has been seen."""
    lines = []
    if share is not None:
        lines += [f'[monitor.clients."{client}"]', f'honest_share = "{100 * share:g}%"']
    # No client can have a rate of near-duplicates of its own, so it can only be exempt.
    repeats_records = NEAR_DUPLICATES in usage.alarms
    if repeats_records:
        lines += [f'[enforce.clients."{client}"]', "near_duplicates = false"]
    lines.append(f'[limits.clients."{client}"]')
    lines.append(f"quota = {_quota(usage.spent_queries, usage.queries * periods):_}")
    if usage.tokens:
        lines.append(f"token_quota = {_quota(usage.spent_tokens, usage.tokens * periods):_}")

    sentences = _description(client, usage)
    if sign := _sign_of_attack(usage):
        sentences.append(
            f"This looks like an attack: {sign}. Use these lines only if that is the client's job."
        )
        lines = [f"# {line}" for line in lines]
        return "\n".join([_comment(" ".join(sentences)), *lines])
    if repeats_records:
        sentences.append(
            f"It often sends a record again, so it is exempted from the {NEAR_DUPLICATES} block. "
            "That alarm stays on."
        )
    if usage.was_held_back:
        sentences.append("Since it was held back, it may need a larger quota.")
    if share is not None and share > 2 * USUAL_SHARE:
        sentences.append(
            "Keep its honest_share only if you know why it asks about training records, since "
            "it can then do so unnoticed."
        )
    return "\n".join([_comment(" ".join(sentences)), *lines])


def _description(client: str, usage: Usage) -> list[str]:
    sent = f"{client} sent {usage.queries:,} {'query' if usage.queries == 1 else 'queries'}"
    if usage.matches and usage.queries >= _MIN_QUERIES:
        sent += f", of which {usage.matches / usage.queries:.1%} matched a training record"
    sentences = [f"{sent}."]
    if usage.was_blocked:
        sentences.append("It was blocked, and these lines lift no block.")
    elif usage.would_be_blocked_by:
        sentences.append(f"The {usage.would_be_blocked_by} rule would have blocked it.")
    return sentences


def _honest_share(usage: Usage) -> float | None:
    """Returns a share of matches that the client stays under. None if it sent too few to say.

    A share above the usual one weakens the monitor, so doubt raises it only for a client that
    clearly matches more often than usual.
    """
    if usage.queries < _MIN_QUERIES:
        return None
    if _at_least(usage.matches, usage.queries) > USUAL_SHARE:
        needed = _at_most(usage.matches, usage.queries)
    elif usage.queries >= STRETCH:
        needed = usage.matches / usage.queries
    else:
        return None
    needed = max(needed, _share_in_bursts(usage))
    return next((share for share in _SHARES if share >= needed), _SHARES[-1])


def _sign_of_attack(usage: Usage) -> str | None:
    if (_honest_share(usage) or _share_in_bursts(usage)) > _ATTACKING_SHARE:
        return "so many of its queries were training records, at least for a time"
    if _at_least(usage.near_duplicates, usage.queries) > _SEARCHING_SHARE:
        return "most of its queries nearly repeated an earlier one"
    if RISKY_RECORDS in usage.alarms:
        return "the training records that it asked about are among the easiest to identify"
    return None


def _share_in_bursts(usage: Usage) -> float:
    """Returns the share of matches that the client's worst stretch clearly shows."""
    queries, matches = zip(*usage.stretches, strict=True)
    # With a Bonferroni correction, or a long log would show a burst by chance.
    doubt = (1 - _CONFIDENCE) / len(queries)
    return max(map(_at_least, matches, queries, [doubt] * len(queries)))


def _at_least(count: int, total: int, doubt: float = 1 - _CONFIDENCE) -> float:
    """Returns Clopper and Pearson's lower bound on a share."""
    return float(beta.ppf(doubt, count, total - count + 1)) if count else 0.0


def _at_most(count: int, total: int) -> float:
    return 1 - _at_least(total - count, total)


def _days_seen(usage: Usage, end: float) -> float:
    """Counts a shorter time as one day, since a minute's burst is no daily pace."""
    return max(1, (end - usage.since) / _SECONDS_A_DAY)


def _quota(spent: int, expected: float) -> int:
    """Adds room for what is expected to what is spent, and rounds up to two digits."""
    needed = math.ceil(spent + _HEADROOM * expected)
    step: int = 10 ** max(0, len(str(needed)) - 2)
    return math.ceil(needed / step) * step


def _comment(text: str) -> str:
    return textwrap.fill(text, _WIDTH, initial_indent="# ", subsequent_indent="# ")
