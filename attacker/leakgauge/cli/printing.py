"""What the commands print when their work is done."""

from datetime import timedelta

import leakgauge


def print_report(report: "leakgauge.Report") -> None:
    print(f"\n{report.text}\n\nFull report: {report.page}", flush=True)


def print_summary(report: "leakgauge.Report") -> None:
    print(f"\n{report.summary}\n\nFull report: {report.page}", flush=True)


def print_estimate(estimate: "leakgauge.Estimate") -> None:
    queries = _span(f"{estimate.least_queries:,}", f"{estimate.most_queries:,}")
    cost = f"{queries} queries for {estimate.records:,} records"
    if estimate.setup_queries:
        cost += f", set-up ({estimate.setup_queries:,}) included"
    if estimate.tokens is not None:
        cost += f", in about {estimate.tokens:,} tokens"
    print(f"Cost: {cost}. None was sent.")

    if estimate.least_seconds is None or estimate.most_seconds is None:
        print("Time: the service states no rate limit, so no waiting is foreseen.")
    else:
        shortest = timedelta(seconds=estimate.least_seconds)
        longest = timedelta(seconds=estimate.most_seconds)
        wait = _span(str(shortest), str(longest))
        print(f"Time: {wait} at the service's rate, besides the model's own time.")
    for note in estimate.notes:
        print(note)


def print_run(run: "leakgauge.Run") -> None:
    from leakgauge.runs.notes import remarks

    outcome = f"Scored {len(run.ids):,} records with {run.cost.queries:,} queries"
    if run.cost.tokens is not None:
        outcome += f" and {run.cost.tokens:,} tokens"
    if run.cost.seconds_waited:
        outcome += f" ({run.cost.seconds_waited:,.1f} s waiting out the rate limit)"
    if run.flagged is not None:
        outcome += f", and flagged {run.flagged.sum():,}"
    print(f"{outcome}.")
    for remark in remarks(run):
        print(remark)
    print(f"The scores are in {run.path / 'scores.csv'}.")


def _span(least: str, most: str) -> str:
    return least if least == most else f"{least} to {most}"
