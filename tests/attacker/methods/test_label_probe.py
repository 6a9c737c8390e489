import numpy as np
import pytest

import leakgauge
from leakgauge.methods import label_probe
from leakgauge.references import ReferenceFolder, References
from leakgauge_models.runtimes import ModelAdapter, ModelOptions, open_runtime


def test_one_label_query_a_record_finds_most_of_what_scores_do(world, serve, tmp_path):
    def found(method, target):
        given = {"references": world.refs, "top": 150, "fpr": "5%", "out": tmp_path / method}
        run = leakgauge.attack(target, method=method, **given)
        return run, (run.flagged & world.member(run.ids)).sum()

    running = serve(world.target, endpoints=["label"])
    run, by_label = found("label-probe", running.address)
    assert run.exposure.queries == run.cost.queries == 150
    assert by_label > 0.6 * found("lira", leakgauge.LocalTarget(world.target))[1] > 10


def test_the_references_that_judge_take_no_part_in_the_descent(world, tmp_path, monkeypatch):
    guided, offsets = set(), label_probe.offsets

    def spy(guides, *rest):
        guided.update(model.round for model in guides.models)
        return offsets(guides, *rest)

    monkeypatch.setattr(label_probe, "offsets", spy)
    given = {"references": world.refs, "top": 20, "fpr": "5%", "out": tmp_path}
    leakgauge.attack(leakgauge.LocalTarget(world.target), method="label-probe", **given)
    assert guided == {2, 3}


def test_the_descent_parts_in_from_out(world):
    guides, rows = References.load(ReferenceFolder(world.refs)), np.arange(300)
    shifts, inside = label_probe.offsets(guides, rows, 30, 0.004), guides.trained[:, rows]

    def gap(length):
        inputs = label_probe.moved(guides.folder.candidates, rows, length * shifts)
        assert inputs.min() >= 0 and inputs.max() <= 1
        right = np.stack([model.is_right(rows, inputs) for model in guides.models])
        return right[inside].mean() - right[~inside].mean()

    assert gap(1) > 1.3 * gap(0)


@pytest.mark.usefixtures("in_process")
def test_references_without_gradients_are_sent_to_label_walk(clinic, serve, tmp_path):
    given = {"label": "outcome", "id": "patient", "like": clinic / "model.skops", "pairs": 2}
    refs = leakgauge.rank(clinic / "train.csv", out=tmp_path / "refs", **given)
    target = serve(
        ModelAdapter(open_runtime(given["like"], ModelOptions()), ModelOptions(), None)
    ).address
    with pytest.raises(leakgauge.LeakgaugeError, match="label-walk"):
        leakgauge.attack(target, method="label-probe", references=refs, out=tmp_path / "run")
