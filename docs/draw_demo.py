"""Draws the README's picture from the folder that the demo wrote.

python docs/draw_demo.py leakgauge-demo docs/demo.png
"""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

BLUE, GREY, RED = "#0072b2", "#666666", "#c43c00"


def members_found_at(demo, run):
    """Gives, for each member that the run flagged, the number of queries sent by then."""
    truth = pd.read_csv(demo / "target/membership.csv")
    scores = pd.read_csv(demo / "runs" / run / "scores.csv").merge(truth, on="id")
    return np.sort(scores.query("flagged == 1 and member == 1")["decided_at"])


def draw_run(axes, found_at, queries, colour, label):
    sent = np.arange(queries + 1)
    axes.plot(sent, np.searchsorted(found_at, sent, side="right"), color=colour, linewidth=2.5)
    axes.annotate(
        f"{len(found_at)} identified\n{label}",
        xy=(queries, len(found_at)),
        xytext=(8, 8),
        textcoords="offset points",
        color=colour,
        verticalalignment="top",
    )


def draw(demo, picture):
    runs = {run["name"]: run for run in json.loads((demo / "report.json").read_text())["runs"]}
    queries = runs["lgr-top"]["cost"]["queries"]
    alarm = runs["lgr-top"]["exposure"]["alarms"][0]["query_number"]
    found_by_alarm = runs["lgr-top"]["leakage"]["flags"]["found_before_first_alarm"]

    figure = Figure(figsize=(7.6, 3.1), layout="constrained")
    axes = figure.subplots()
    ranked, at_random = members_found_at(demo, "lgr-top"), members_found_at(demo, "random-top")
    draw_run(axes, ranked, queries, BLUE, "by asking about the most\nrevealing images first")
    draw_run(axes, at_random, queries, GREY, "by asking about images\nin random order")
    axes.plot(alarm, found_by_alarm, "o", color=RED, clip_on=False, zorder=3)
    axes.annotate(
        f"The owner's alarm goes off at query {alarm},\nwhen {found_by_alarm} have been identified",
        xy=(alarm, found_by_alarm),
        xytext=(0.025, 0.86),
        textcoords="axes fraction",
        color=RED,
        arrowprops={"arrowstyle": "-", "color": RED, "linewidth": 0.8, "relpos": (0, 0)},
    )
    axes.set_title("An attacker finds out which images a model was trained on", loc="left", pad=12)
    axes.set(xlabel="Queries sent to the model", ylabel="Training images identified")
    axes.set(xlim=(0, queries), ylim=(0, 1.12 * len(ranked)), xticks=range(0, queries + 1, 500))
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(picture, dpi=170)


if __name__ == "__main__":
    draw(Path(sys.argv[1]), Path(sys.argv[2]))
