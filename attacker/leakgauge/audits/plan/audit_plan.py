"""Which runs an audit makes, fixed before any result is seen, and what they should cost."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from leakgauge.audits import folder
from leakgauge.audits.check.accuracy import AccuracySample
from leakgauge.audits.judge.gate import Gate
from leakgauge.audits.plan import careful
from leakgauge.audits.plan.careful import NonMembers, repeats_for
from leakgauge.audits.read.records import Records
from leakgauge.audits.run.canaries import MAX_CANARIES, MIN_CANARIES, USUAL_CANARIES
from leakgauge.audits.write.risk_files import MAX_IMAGES
from leakgauge.common.quantities import parse_size, roughly
from leakgauge.methods import make_method
from leakgauge.methods.base import AttackContext, Needs, QueryCost
from leakgauge.methods.tokens import USUAL_FOR_TEXTS
from leakgauge.references import References
from leakgauge.references.designs import matched_share
from leakgauge.references.folder import design_for, reference_count
from leakgauge.references.pretrained import PretrainedModel, expected_tokens
from leakgauge.references.workers import Workers
from leakgauge.results.prices import Prices, amount
from leakgauge.runs.tactics import Tactics
from leakgauge.targets import Description
from leakgauge_models.common import Array, LeakgaugeError
from leakgauge_models.data import Dataset
from leakgauge_models.tasks import Disclosure
from leakgauge_models.training import CloneTrainer, RecipeTrainer, Trainer
from leakgauge_models.training.privacy import Privacy


@dataclass(frozen=True)
class AuditSettings:
    out: Path
    pairs: int
    methods: Sequence[str] | None
    top: int | str
    fpr: float
    prior: float
    budget: int | None
    by: str | None
    images: int
    gate: Gate
    seed: int
    workers: int | None
    progress: bool
    claim: Privacy | None = None  # as the owner states it
    canaries: int | None = None
    accept_weak: bool = False
    cluster: str | None = None
    prices: Prices = field(default_factory=Prices, repr=False)  # no part of an audit's identity

    def __post_init__(self) -> None:
        if self.pairs < 2 and self.pairs != 0:
            reason = "one plays the model in rehearsal"
            raise LeakgaugeError(f"An audit needs 2 or more --pairs ({reason}), or 0 for none.")
        if not 0 <= self.images <= MAX_IMAGES:
            raise LeakgaugeError(f"--images is at most {MAX_IMAGES}.")
        if self.canaries and not MIN_CANARIES <= self.canaries <= MAX_CANARIES:
            raise LeakgaugeError(f"--canaries is from {MIN_CANARIES} to {MAX_CANARIES:,}, or 0.")
        if self.gate.auc is not None and not 0.5 <= self.gate.auc <= 1:
            raise LeakgaugeError("--fail-above-auc is from 0.5 to 1.")
        if self.budget is not None and self.budget < 20:
            raise LeakgaugeError("An audit needs a --budget of 20 queries or more.")


_ONE_QUERY, _SEARCHES = (
    ("learned", "lira", "rmia", "loss"),
    ("imia-pgd", "label-probe", "label-walk"),
)
_WITHOUT_REFERENCES = ("loss", "modified-entropy", "quantile")
_ADDED_LATER = ("learned", "label-probe", "quantile")
_PROBE_PASSES = 20  # what crafting a probe costs, in predictions for each reference
_PLAIN = Tactics()
_MAX_SEARCHED, _TRIAL_RECORDS, _START_UP_SECONDS = 1000, 1000, 20


@dataclass(frozen=True)
class PlannedRun:
    method: str
    endpoint: str
    top: int
    price: QueryCost
    follows: str | None  # the run whose queries this one's begin with
    borrows: str | None = None  # the run that has all its replies, in another order
    tactics: Tactics = _PLAIN


@dataclass
class AuditPlan:
    settings: AuditSettings
    records: Records
    auxiliary: Dataset | None
    description: Description
    trainer: Trainer | None  # None where there are no references
    matched: bool  # whether references are trained as the model was
    is_live: bool
    is_heavy: bool = False
    policy: Mapping[str, Any] | None = None  # the service's tables, if the audit serves the model
    as_first_released: bool = False  # with the usual methods of that release
    with_repeats: bool = True
    is_own_training: bool = False  # whether the trainer is known to be the model's, and not assumed
    base: PretrainedModel | None = None

    def __post_init__(self) -> None:
        """Lists the runs. One-query methods score every record, and searches the top."""
        self.runs: dict[str, PlannedRun] = {}
        self.left_out: dict[str, str] = {}  # a method, and why
        candidates, settings = self.records.candidates, self.settings
        known, self.quota = np.flatnonzero(~self.records.member), self._quota()
        self.context = AttackContext(
            candidates,
            self.auxiliary,
            References(base=self.base),
            settings.seed,
            non_member_rows=known,
        )
        ranked = min(everyone := len(candidates), parse_size(settings.top, everyone))
        latest: dict[int, str] = {}  # by set-up, since that comes before the records
        dropped = _ADDED_LATER if self.as_first_released else ()
        names = settings.methods or [n for n in self._usual_methods() if n not in dropped]
        # Programs may look for lira-top among the usual runs.
        also_on_top = [] if settings.methods else ["lira"]
        tops: dict[str, tuple[str, int]] = {}  # each run's method and size
        wholes: dict[str, tuple[str, int]] = {}
        for name in dict.fromkeys(names):
            method = make_method(name, {}, has_references=self.trainer is not None)
            if reason := self._obstacle(method.needs()):
                self.left_out[name] = reason
                continue
            is_first = not wholes or name in also_on_top
            wholes[name] = name, min(ranked, _MAX_SEARCHED) if method.runs_references else everyone
            is_cheap = not (method.runs_references or method.needs().non_members)
            if is_first and is_cheap and ranked < everyone and self.trainer:
                tops[f"{name}-top"] = name, ranked
        for run, (name, size) in (tops | wholes).items():
            method = make_method(name, {}, has_references=self.trainer is not None)
            price, follows, borrows = method.price(self.context), None, None
            if price.prepaid:
                borrows = latest.get(0) if self.is_live else None
            elif method.has_fixed_queries(self.context):
                follows, latest[price.setup] = latest.get(price.setup), run
            self.runs[run] = PlannedRun(
                name, method.needs().endpoint, size, price, follows, borrows
            )
        if not self.runs or (settings.methods and self.left_out):
            reasons = (f"{name} cannot run: {why}." for name, why in self.left_out.items())
            raise LeakgaugeError(" ".join(reasons))
        if settings.canaries and self.description.spec.is_language_model:
            raise LeakgaugeError("Canaries are for classifiers and regressors.")
        if settings.canaries and not (self.trainer and self.is_own_training):
            raise LeakgaugeError(
                "Canaries test the model's own training, so they need --pairs, and --trainer or "
                "--like where the model does not show how it was trained."
            )
        self._add_repeats(ranked)
        has_own = bool((self.policy or {}).get("monitor", {}).get("ordinary_data"))
        self.non_members = NonMembers.split(self.records, self.policy is not None and not has_own)
        self.careful = self._careful_runs(min(ranked, careful.MAX_PROBED))

    @property
    def claim(self) -> Privacy | None:
        return self.settings.claim or (self.trainer.privacy if self.trainer else None)

    @property
    def knows_recipe(self) -> bool:
        """Whether the references train just as the model did, with no setting guessed."""
        if isinstance(self.trainer, CloneTrainer) and self.trainer.load().clones_guess_settings:
            return False
        return self.is_own_training

    @property
    def canaries(self) -> int:
        asked = 0 if self.description.spec.is_language_model else self.settings.canaries
        return (
            USUAL_CANARIES * bool(self.claim and self.trainer and self.is_own_training)
            if asked is None
            else asked
        )

    @property
    def _repeats(self) -> int:
        said = self.description
        served = Disclosure(**self.policy.get("disclosure", {})) if self.policy else said.disclosure
        return repeats_for(served.noise, bool(said.spec.classes)) if served.noise else 1

    def _add_repeats(self, ranked: int) -> None:
        """Has the first one-query method average noise away, before searches spend the budget."""
        fixed = {name: run for name, run in self.runs.items() if run.price[:2] == (1, 1)}
        first = next((run for run in fixed.values() if run.price == QueryCost()), None)
        if first is None or (repeats := self._repeats) == 1 or not self.with_repeats:
            return
        is_costly = self.trainer and (self.is_live or self.is_heavy)
        top = ranked if is_costly or first.method == "label-probe" else len(self.records.member)
        price, tactics = QueryCost(repeats, repeats), Tactics(repeats=repeats)
        run = PlannedRun(first.method, first.endpoint, top, price, None, tactics=tactics)
        self.runs = fixed | {f"{first.method}-repeats": run} | self.runs

    @property
    def enforce(self) -> dict[str, Any]:
        """The block that careful attackers meet: the owner's, or else that on training records."""
        tables = self.policy or {}
        own = {key: value for key, value in tables.get("enforce", {}).items() if key != "clients"}
        is_on = tables.get("monitor", {}).get("training_records", True)
        rules = own if own.keys() - {"epsilon"} else {"training_records": bool(is_on), **own}
        return rules if rules.get("training_records") or rules.get("near_duplicates") else {}

    def _careful_runs(self, top: int) -> dict[str, PlannedRun]:
        """The runs that test the monitor. They are no part of the finding."""
        if self.policy is None or self._obstacle(Needs(references=True)):
            return {}
        if self.settings.methods and "enforce" not in self.policy:
            return {}
        attackers = {
            name: ("lira", tactics)
            for name, tactics in careful.ATTACKERS.items()
            if not (self.is_heavy and tactics.tactics)
        }
        if self._repeats > 1:
            attackers["careful-repeats"] = "lira", Tactics(repeats=self._repeats)
        if "label-probe" in self.runs:
            attackers["careful-label-probe"] = "label-probe", _PLAIN
        return {
            name: PlannedRun(
                method,
                make_method(method, {}, has_references=True).needs().endpoint,
                top,
                QueryCost(tactics.stride, tactics.stride),
                None,
                tactics=tactics,
            )
            for name, (method, tactics) in attackers.items()
        }

    def _obstacle(self, needs: Needs) -> str | None:
        """Why a method with these needs cannot run, if it cannot."""
        if needs.endpoint not in self.description.endpoints:
            return f"the model offers no {needs.endpoint} endpoint"
        if needs.task and not isinstance(self.description.spec.task, needs.task):
            return f"it is for {needs.task.name}"
        if needs.references and self.trainer is None:
            if self.base is not None:
                return "it needs references, which take --pairs"
            takes = "--base" if self.description.spec.is_language_model else "--like"
            return f"it needs references, which take --pairs and {takes} or --trainer"
        if needs.base and self.base is None:
            return "it needs the model that this one was fine-tuned from, as --base"
        if needs.numbers and not (kind := self.records.candidates.kind).can_be_searched:
            return f"it is not for {kind.name}"
        if needs.auxiliary > len(self.auxiliary or ()):
            return "it needs --auxiliary records"
        if needs.non_members > self.context.known_non_members:
            return f"it needs {needs.non_members} or more non-members"
        return None

    def _usual_methods(self) -> list[str]:
        spec, endpoints = self.records.candidates.spec, self.description.endpoints
        one_query = _ONE_QUERY if self.trainer else _WITHOUT_REFERENCES
        if self.description.spec.is_language_model:
            return [*USUAL_FOR_TEXTS]
        if not self.description.spec.classes:
            return [name for name in one_query if name in _ONE_QUERY]
        searches = [name for name in _SEARCHES if name != "label-probe" or self._has_networks]
        if "label" not in endpoints:
            return [*one_query]
        can_move = spec.can_move
        if self.is_heavy and self.trainer and can_move:
            reason = "searching so large a network takes long, so it needs --method"
            self.left_out |= dict.fromkeys(searches, reason)
        elif can_move and self.trainer:
            return [*one_query, *searches]
        # A text's label says no more than its scores, and would cost its tokens again.
        is_of_use = "score" not in endpoints or not (can_move or self.records.candidates.texts)
        return [*one_query, *["correctness"] * is_of_use]

    @property
    def _has_networks(self) -> bool:
        """Whether the references should have gradients. A user's trainer shows only by training."""
        return isinstance(self.trainer, RecipeTrainer) or "gradient" in self.description.endpoints

    @property
    def files(self) -> set[Path]:
        return folder.files_of(
            self.runs | self.careful, bool(self.settings.images), not self.is_live
        )

    @property
    def references(self) -> str:
        return f"{self.count} references {self.trainer}" if self.trainer else "no references"

    @property
    def own_share(self) -> float:
        """The share of the persons, or of the records, that the model trained on."""
        return float(self.records.units.member.mean())

    @property
    def share(self) -> float | None:
        """The share that each reference trains on, or None for complementary halves."""
        share = matched_share(self.own_share, self.settings.pairs) if self.trainer else 0.5
        return None if share == 0.5 and not self.records.units.are_persons else share

    @property
    def count(self) -> int:
        return reference_count(design_for(self.share), self.settings.pairs) if self.trainer else 0

    @property
    def cap(self) -> float:
        """The most queries that the budget and the endpoint's quota allow."""
        caps = self.settings.budget, self.quota
        return min((cap for cap in caps if cap is not None), default=math.inf)

    def _quota(self) -> int | None:
        """The queries that the endpoint's quotas leave. One in tokens counts as mean texts."""
        quotas = [self.description.quota_remaining]
        if (left := self.description.token_quota_remaining) is not None:
            quotas.append(left * 1000 // (self._tokens(1000) or 1))
        return min((quota for quota in quotas if quota is not None), default=None)

    def _tokens(self, queries: int) -> int | None:
        return expected_tokens(self.description.spec, self.base, self.records.candidates, queries)

    def new_queries(self, name: str) -> Array:
        """The fewest and the most queries that a run sends, beyond those that it shares."""
        run = (self.runs | self.careful)[name]
        if run.follows:
            return np.full(2, run.top - self.runs[run.follows].top)
        if run.borrows:
            return np.zeros(2, int)
        return np.asarray(run.price.setup + (run.top - run.price.prepaid) * np.array(run.price[:2]))

    @property
    def sample(self) -> AccuracySample:
        cap = self.cap if self.is_live else math.inf
        return AccuracySample.of(self.records, self.description, cap, self.is_live, self.base)

    @property
    def accuracy_run(self) -> str | None:
        """The run, if any, whose replies a live audit's accuracy check can wait for."""
        spent = self.sample.queries_beside_a_run
        # Tokens are only estimated, and a run that spent them all would leave the checks none.
        room = self.cap if self.description.token_quota_remaining is None else self.cap / 2
        for name, run in self.runs.items() if self.is_live else ():
            spent += self.new_queries(name)[1]
            if (run.endpoint, run.top, run.price.maximum) == ("score", len(self.records.member), 1):
                return name if spent <= room else None
        return None

    def _queries(self) -> list[int]:
        """The fewest and the most that the whole audit sends."""
        checks = self.sample.queries_beside_a_run if self.accuracy_run else self.sample.queries
        total = sum(map(self.new_queries, self.runs | self.careful)) + checks * self.is_live
        return [int(each) for each in np.minimum(total, self.cap)]

    def seconds(self, seconds_a_query: float) -> float:
        """The time to expect. A live endpoint's own speed is not known yet."""
        most, said = self._queries()[1], self.description
        waited = max(
            said.rate.min_seconds(most) if said.rate else 0,
            said.token_rate.min_seconds(self._tokens(most) or 0) if said.token_rate else 0,
        )
        most += len(self.records.member) * (self.base is not None)  # which takes about as long
        return most * seconds_a_query + self._offline_seconds() + waited

    def forecast(self, seconds_a_query: float) -> str:
        """The runs, the queries and the time to expect."""
        (minimum, maximum), seconds = self._queries(), self.seconds(seconds_a_query)
        tests = f", and {len(self.careful)} that test the monitor" * bool(self.careful)
        tests += f"; then {self.canaries:,} canaries" * bool(self.canaries)
        queries = f"{maximum:,}" if minimum == maximum else f"{minimum:,} to {maximum:,}"
        besides = ", besides the endpoint's own time" * self.is_live
        tokens, guessed = self._tokens(maximum), " at four bytes each" * (self.base is None)
        more = [] if tokens is None else [f"about {tokens:,} tokens{guessed}"]
        if (money := self.settings.prices.money(maximum, tokens)) is not None:
            more.append(f"costing {'up to' if tokens is None else 'about'} {amount(money)}")
        costs = f" ({', '.join(more)})" * bool(more)
        return (
            f"Plan: {self.references}, then {', '.join(self.runs)}{tests}.\n"
            f"Expect {queries} queries{costs} and roughly "
            f"{roughly(seconds)}{besides}."
        )

    def _offline_seconds(self) -> float:
        if self.trainer is None:
            return _START_UP_SECONDS
        count, (one, a_query) = self.count, self.seconds_to_train(self.trainer)
        searched = sum(int(np.ptp(self.new_queries(name))) for name in self.runs)
        searched += sum(
            _PROBE_PASSES * r.top for r in self.runs.values() if r.method == "label-probe"
        )
        turns = math.ceil(count / self.workers) + 2 * bool(self.canaries)
        return _START_UP_SECONDS + turns * one + float(count * searched * a_query)

    @property
    def workers(self) -> int:
        uses_gpu = self.trainer is not None and self.trainer.uses_gpu
        return Workers(self.settings.workers, uses_gpu=uses_gpu).at_once

    def seconds_to_train(self, trainer: Trainer) -> tuple[float, float]:
        """The time of one reference, and of one prediction. Also shows a trainer's fault early."""
        candidates = self.records.candidates
        trained = int(len(candidates) * (self.share or 0.5))
        sample = candidates.take(slice(min(trained, max(_TRIAL_RECORDS, trained // 10))))
        fitting, a_query = trainer.trial_seconds(candidates, sample)
        return fitting * trained / len(sample) + a_query * len(candidates), a_query
