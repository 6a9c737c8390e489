"""What matching costs as the training set grows, and whether its time shows a match."""

from contextlib import ExitStack
from dataclasses import replace
from functools import partial

import numpy as np

from benchmarks.ratios import show, take_turns, timed
from benchmarks.serving import rows_a_second, score_request, scorer
from benchmarks.subject import (
    ENFORCED,
    guarded_service,
    members_and_others,
    trained_target,
    watched_service,
)
from leakgauge.evaluation.intervals import auc_with_interval
from leakgauge_models.common import rng_for
from leakgauge_models.data import load_data
from leakgauge_models.inputs import Disguise
from leakgauge_service.monitor.training_records import TrainingRecords
from watching import share_matched

FEW, MANY, BATCH = 5000, 500_000, 64


def variants(images, count):
    """So many images, each made from two of these: blended, shifted and perhaps mirrored."""
    random, parts = rng_for(0, "variants", count), []
    for _ in range(count // 500):
        first, second = images.x[random.integers(len(images), size=(2, 500))].astype(np.uint16)
        blend = ((2 * first + second) // 3).astype(np.uint8)
        parts.append(images.kind.view(blend, random.integers(images.kind.views)))
    x = np.concatenate(parts)[random.permutation(count)]
    return replace(images, x=x, y=np.zeros(count, int), ids=np.arange(count).astype(str))


def training_records(folder, options):
    members, others = members_and_others(target := trained_target(folder))
    (ordinary := variants(load_data("fashion-mnist:auxiliary"), 4000)).save(folder / "ordinary.npz")
    queries = variants(others, 8000)
    messages, sides = [*map(score_request, queries.batches(BATCH))], {}
    with ExitStack() as stack:
        for name, count in {"leakgauge": MANY, f"{FEW:,} records": FEW}.items():
            (records := variants(members, count)).save(file := folder / f"{count}.npz")
            matcher = TrainingRecords(records.kind, records, ordinary)
            noisy = records.take(slice(FEW)).disguised(Disguise(noise=0.05), 0)
            flags = folder / str(count), "--members", file
            service = guarded_service(
                target, *flags, more=ENFORCED, ordinary=folder / "ordinary.npz"
            )
            seconds, call = timed(partial(scorer, stack, service))
            print(
                f"{count:,} records: starts in {seconds:.0f} s; matches "
                f"{share_matched(matcher, noisy):.1%} of members under noise of 0.05, and "
                f"{share_matched(matcher, queries):.2%} of ordinary queries"
            )
            sides[name] = partial(rows_a_second, call, messages, BATCH)
        speeds = take_turns(sides, options.repeats)
    show(
        f"Score with {MANY:,} records", "rows a second", speeds, f"{FEW:,} records", round(1 / 3, 2)
    )


def timing(folder, options):
    """Times each candidate's request, in a random order, and tells members by that alone."""
    sides = members_and_others(target := trained_target(folder))
    # The block's work is done, and its limit is out of reach.
    for copies, count, more in (1, 5000, f"honest_share = 0.6{ENFORCED}"), (1024, 300, ENFORCED):
        images = np.concatenate([each.inputs(slice(count)) for each in sides])
        member, micro = np.arange(2 * count) < count, np.zeros((options.repeats, 2 * count))
        for repeat, own in enumerate(micro):
            with ExitStack() as stack:
                service = watched_service(target, folder / f"timing{copies}-{repeat}", more=more)
                call = scorer(stack, service)
                for row in rng_for(repeat, "timing").permutation(len(member)):
                    message = score_request(images[[row] * copies])
                    own[row] = 1e6 * timed(partial(call, message))[0]
        ranks = micro.argsort(axis=1).argsort(axis=1).ravel()
        auc = auc_with_interval(ranks.astype(float), np.tile(member, len(micro)))
        print(
            f"Reply time for {copies:,} of a record: members {np.median(micro[:, member]):.0f} µs, "
            f"others {np.median(micro[:, ~member]):.0f} µs. AUC {auc.value:.3f} "
            f"({auc.low:.3f} to {auc.high:.3f})"
        )
