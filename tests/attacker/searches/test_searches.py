import math

import numpy as np
import pytest
from scipy.fft import dctn

from helpers import Linear, records
from leakgauge import RemoteTarget
from leakgauge.searches.hop_skip_jump import HopSkipJump
from leakgauge.searches.label_walk import LabelWalk
from leakgauge.searches.lock_step import LockStep
from leakgauge.searches.outcomes import Ending
from leakgauge.searches.pgd import PGD
from leakgauge.searches.simba import SimBA
from leakgauge.targets import BudgetedTarget, ModelTarget
from leakgauge_models.common import rng_for
from leakgauge_models.tasks import Disclosure

SHAPE = (3, 10, 10)
WEIGHTS = rng_for(0, "weights").normal(size=SHAPE)
MODEL = Linear(WEIGHTS, -0.5 * WEIGHTS.sum())
SEARCHES = [SimBA(iterations=40), PGD(), HopSkipJump(iterations=3, rho=0.2), LabelWalk()]
each_search = pytest.mark.parametrize("search", SEARCHES, ids=lambda s: type(s).__name__)


def at_margins(margins):
    """Records of class 0 near mid-grey, where nothing is clipped."""
    return records(0.5 + np.multiply.outer(margins, WEIGHTS / (WEIGHTS**2).sum()))


def run(search, model, data, budget=None):
    target = BudgetedTarget(ModelTarget(model) if isinstance(model, Linear) else model, budget)
    walks = LockStep(search, target, data, None, seed=0)
    outcomes = walks.run(lambda _: None)
    assert walks.queries.sum() == target.queries
    assert walks.queries.max() <= search.max_queries(math.prod(data.x.shape[1:]))
    return outcomes, walks.queries


def test_simba_matches_its_closed_form():
    margins = [0.01, 0.7, 3, 8, 30]
    outcomes, queries = run(SimBA(), MODEL, at_margins(margins))
    coefficients = np.abs(dctn(WEIGHTS, axes=(1, 2), norm="ortho")).reshape(-1)
    for row, margin in enumerate(margins):
        order = rng_for(0, "search", str(row)).permutation(300)
        count = np.searchsorted(0.05 * coefficients[order].cumsum(), margin, side="right") + 1
        assert outcomes.counts[row] == count
        assert min(count, 300) < queries[row] <= 2 * count + 1
    assert outcomes.endings[-1] == Ending.CAPPED
    assert outcomes.margins[-1] == pytest.approx(30 - 0.05 * coefficients.sum(), rel=1e-3)


def test_pgd_matches_its_closed_form():
    margins, reach = np.array([0.1, 1.1, 2.5, 9]), np.abs(WEIGHTS).sum()
    outcomes, queries = run(PGD(random_start=False), MODEL, at_margins(margins))
    steps = np.where(margins < 3 / 255 * reach, margins // (0.001 * reach) + 1, 51)
    assert outcomes.counts.tolist() == steps.tolist() and steps[-1] == 51
    assert queries.tolist() == (np.minimum(steps, 50) + 1).tolist()
    lengths = np.minimum(steps * 0.001, 3 / 255) * math.sqrt(300)
    np.testing.assert_allclose(outcomes.distances, lengths, rtol=1e-3)
    assert outcomes.margins == pytest.approx([0, 0, 0, 9 - 3 / 255 * reach], rel=1e-3)


@pytest.mark.parametrize("directions", ["signs", "normal"])
def test_hop_skip_jump_nears_the_hyperplane_from_above(directions):
    distances = np.array([0.3, 1.0])
    data = at_margins(distances * np.linalg.norm(WEIGHTS))
    full, _ = run(HopSkipJump(iterations=40, rho=0, directions=directions), MODEL, data)
    assert (full.traces >= distances[:, None] * (1 - 1e-5)).all()
    assert (full.distances < 1.06 * distances).all()
    stopped, _ = run(HopSkipJump(iterations=40, directions=directions), MODEL, data)
    assert stopped.counts.tolist() == [np.argmax(full.traces[0] < 0.5) + 1, 41]


@pytest.mark.parametrize("batch", [1, 120, 10_000])
@pytest.mark.parametrize("shape", [SHAPE, (300,)])
def test_the_offline_label_walk_has_the_same_outcomes(batch, shape):
    data = records(np.multiply.outer(np.random.default_rng(0).random(50), np.ones(shape)))
    for goal in (0.7, 2):
        model = Linear(-np.ones(shape), 300 * goal, data.spec.low, data.spec.high)
        online, _ = run(LabelWalk(), model, data)
        offline = LabelWalk().offline(
            data, np.arange(50), lambda _, x, m=model: m.margins(x) >= 0, batch
        )
        assert len({*online.counts}) > 5 or {*online.endings} == {Ending.CAPPED}
        for ours, theirs in zip(offline, online, strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-5)


def test_the_label_walk_matches_its_closed_form():
    model = Linear(-np.ones(SHAPE), 300 * 0.61)
    greys = np.array([0, 0.3, 0.6])
    outcomes, queries = run(LabelWalk(), model, records(np.multiply.outer(greys, np.ones(SHAPE))))
    assert outcomes.counts.tolist() == np.ceil(30 * (0.61 - greys) / (1 - greys)).tolist()
    assert queries.tolist() == (outcomes.counts + 1).tolist()


@each_search
def test_a_record_fares_alike_alone_in_a_batch_and_over_the_wire(search, serve):
    data = at_margins([0.5, 0, -1, 2, 5])
    together, queries = run(search, MODEL, data)
    with RemoteTarget(serve(MODEL, limits={"max_rows": 7}).address) as remote:
        over_the_wire, wire_queries = run(search, remote, data)
    alone = [run(search, MODEL, data.take([row])) for row in range(5)]
    assert [*together.counts] == [*over_the_wire.counts] == [each.counts[0] for each, _ in alone]
    assert [*queries] == [*wire_queries] == [each[0] for _, each in alone]
    assert [*together.distances] == [*over_the_wire.distances]


@each_search
def test_a_constant_model_ends_cleanly(search):
    data = records(np.full((2, *SHAPE), 0.5), [0, 1])
    outcomes, queries = run(search, Linear(np.zeros(SHAPE), 1), data)
    assert outcomes.counts.tolist() == [search.iterations + 1, 0]
    assert outcomes.endings[0] in (Ending.CAPPED, Ending.NO_START)
    assert (outcomes.endings[1], queries[1], outcomes.distances[1]) == (Ending.MISCLASSIFIED, 1, 0)


@each_search
def test_noisy_labels_end_cleanly(search):
    outcomes, _ = run(search, ModelTarget(MODEL, Disclosure(noise=3)), at_margins(np.ones(8)))
    assert len(outcomes.counts) == 8 and np.isfinite(outcomes.distances).all()


@each_search
def test_a_budget_buys_whole_searches_in_ranking_order(search):
    data = at_margins([3, 0.2, 4, 0.1, 5, 0.3] * 3)
    whole, cost = run(search, MODEL, data)
    for budget in (1, cost[:7].sum() - 1, cost[:7].sum(), cost.sum()):
        outcomes, queries = run(search, MODEL, data, budget)
        done = np.searchsorted(cost.cumsum(), budget, side="right")
        assert outcomes.counts.tolist() == whole.counts[:done].tolist()
        assert queries.sum() <= budget and np.count_nonzero(queries[done:]) <= 1


@each_search
def test_a_table_is_searched_within_each_features_range(search):
    low, span = np.array([-5.0, 100, 7, 0]), np.array([10.0, 1024, 0, 0.125])
    unit = np.array([[0.5, 0.5, 0, 0.49], [0.25, 0.25, 0, 0.5]])
    weights = np.array([-1, -1, 0, -1]) / np.where(span, span, 1)
    model = Linear(weights, 1.5 - weights @ low, tuple(low), tuple(low + span))
    sent, margins = [], model.margins
    model.margins = lambda inputs: (sent.append(inputs), margins(inputs))[1]
    outcomes, _ = run(search, model, data := records(low + unit * span))
    assert outcomes.endings[0] == Ending.SUCCEEDED and outcomes.counts[0] < outcomes.counts[1]
    np.testing.assert_array_equal(sent[0], data.x)
    probes = np.concatenate(sent)
    assert ((probes >= low) & (probes <= low + span)).all()
