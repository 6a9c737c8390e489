"""What a run will do. Everything that can be refused is refused here, before any query."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import Field

from leakgauge.common.quantities import parse_size
from leakgauge.methods import METHODS, first_options, hashed_options, make_method
from leakgauge.methods.base import AttackContext, Method
from leakgauge.methods.by_search import BySearch
from leakgauge.rankings import BASE_LOSS, RANDOM, RANKINGS, ranked
from leakgauge.references import References
from leakgauge.references.pretrained import expected_tokens
from leakgauge.runs.tactics import Tactics
from leakgauge.targets import Description, ReplyCache
from leakgauge.thresholds.calibrator import ThresholdCalibrator
from leakgauge.thresholds.sources import GivenThreshold, KnownNonMembers, Rehearsed, ThresholdSource
from leakgauge_models.common import Array, LeakgaugeError, choose, digest
from leakgauge_models.data import Dataset


class RunSettings(Tactics):
    method: str
    options: dict[str, Any] = Field(default_factory=dict)
    ranking: str
    top: int | str | None = None
    budget: int | None = Field(default=None, ge=0)
    fpr: float = 0.001
    threshold: float | None = None
    rehearsals: int | None = Field(default=None, ge=0)
    stop_after: int | None = Field(default=None, ge=1)
    seed: int = 0


@dataclass(frozen=True)
class Estimate:
    """What a run would cost. A search's cost depends on the model, so it is a range."""

    records: int
    setup_queries: int
    least_queries: int
    most_queries: int
    # Waiting for the service's rate, from an unused window. None where it states no rate limit.
    least_seconds: int | None
    most_seconds: int | None
    notes: tuple[str, ...]
    # Expected in the most queries, by the base's tokenizer or else at four bytes a token.
    tokens: int | None = None


@dataclass
class Plan:
    settings: RunSettings
    context: AttackContext
    description: Description
    ranking_references: References = field(default_factory=References)
    non_members: Dataset | None = None
    notes: list[str] = field(default_factory=list)
    rows: Array | None = None  # in place of the top of the ranking
    cover: Dataset | None = None  # by default, the auxiliary records
    # An audit or a study has the truth, and reports the rate that a threshold really gave.
    confirms_threshold: bool = False

    def __post_init__(self) -> None:
        settings = self.settings
        context = replace(self.context, fpr=settings.fpr, non_members=self.non_members)
        self.data_fingerprint = context.candidates.fingerprint
        rankers = self.ranking_references or context.references
        self.ranking_references = rankers.with_base(context.references.base)
        self.cover = (self.cover or context.auxiliary) if settings.cover_ratio else None
        if settings.cover_ratio and self.cover is None:
            raise LeakgaugeError(
                "--cover-ratio needs records to send: give --cover or --auxiliary."
            )
        self.context = context = settings.applied_to(context)
        self.non_members = context.non_members
        choose("ranking", settings.ranking, RANKINGS)
        references = context.references
        cover = self.non_members is None and references.pairs > 1
        self.method = make_method(settings.method, settings.options, bool(references), cover)
        self.is_paced = isinstance(self.method, BySearch)  # by the monitor, with two in flight
        self.price = self.method.price(context)
        self.thresholds, self.cache = self._threshold_source(), ReplyCache(self.description)
        asked = parse_size(settings.top, len(context.candidates))
        self.count = min(asked, len(context.candidates))
        if asked > self.count:
            self.notes.append(f"--top {asked:,} is capped at the {self.count:,} candidates.")
        if isinstance(self.thresholds, Rehearsed) and self.thresholds.has_too_few_rounds:
            self.notes.append(
                f"With so few references, a threshold for {settings.method} could flag several "
                "times the aim. Raise --pairs."
            )
        if problems := [*self._mismatches(), *self._unmet_needs(), *self._threshold_problems()]:
            raise LeakgaugeError(" ".join(problems))
        self.cover = self.cover and self.cover.shaped_for(self.description.spec, "The target")
        if not (spec := self.description.spec).low:
            # A search then moves within the range of the candidates.
            own = context.candidates.shaped_for(spec, "The target").spec
            ranged = spec.changed(low=own.low, high=own.high)
            self.description = replace(self.description, spec=ranged)

    def reuse(self, runs: Sequence[Path]) -> None:
        """Takes the Score replies of earlier runs, at no cost."""
        if runs and not self.method.has_fixed_queries(self.context):
            name = self.settings.method
            raise LeakgaugeError(
                f"--reuse is for methods that query Score once a record, and not {name}."
            )
        if runs and self.settings.repeats > 1:
            raise LeakgaugeError(
                "--reuse has one reply to each query, so it cannot serve --repeats."
            )
        for run in runs:
            self.cache.read_run(run)

    def selection(self) -> Array:
        """The rows to score, in order."""
        if self.rows is not None:
            return self.rows
        count, settings = len(self.context.candidates), self.settings
        order, _ = ranked(settings.ranking, self.ranking_references, count, settings.seed)
        return order[: self.count]

    @property
    def command(self) -> str:
        """A hash of all but the target that decides which requests the run makes."""
        data = self.context.candidates, self.context.auxiliary, self.non_members
        references = self.context.references, self.ranking_references
        settings = self.settings.changed(options=hashed_options(self.method))
        return digest(
            settings.model_dump(exclude={*Tactics.model_fields}) | settings.tactics,
            self.description.client,
            [each and each.fingerprint for each in data],
            [[each.folder.manifest.made_from, len(each)] if each else None for each in references],
            self.cache.size,
            *["paced"] * self.is_paced,
            *filter(None, [self.cover and self.cover.fingerprint]),
            *filter(None, [(base := self.context.references.base) and base.runtime.fingerprint]),
        )

    def resume_as_begun(self, command: str | None) -> None:
        """Takes up an earlier release's way of searching, if that began the journal's work."""
        if command is None or not self.is_paced or self.settings.tactics:
            return
        settings = self.settings
        options = {**first_options(settings.method), **settings.options}
        earlier = replace(self, settings=settings.changed(options=options), notes=[])
        earlier.is_paced = False
        if earlier.command == command:
            vars(self).update(vars(earlier), notes=self.notes)

    @property
    def allowance(self) -> int | None:
        quota = self.description.quota_remaining
        caps = self.settings.budget, quota and quota * self.settings.clients
        return min((cap for cap in caps if cap is not None), default=None)

    def estimate(self) -> Estimate:
        price, rate, notes = self.price, self.description.rate, [*self.notes]
        known = len(self.thresholds.records or ()) * (not self.method.needs().non_members)
        queried = known + min(self.count, len(self.context.candidates) - price.prepaid)
        minimum, maximum = (price.setup + queried * each for each in price[:2])
        if self.settings.stop_after:
            min_records = min(self.count, self.settings.stop_after)
            minimum = price.setup + (known + min_records) * price.minimum
        stride, clients = self.settings.stride, self.settings.clients
        minimum, maximum = stride * max(0, minimum - self.cache.size), stride * maximum
        if (cap := self.allowance) is not None and cap < maximum:
            name = "budget" if cap == self.settings.budget else "quota"
            will = "will" if cap < minimum else "may"
            notes.append(f"The {name} of {cap:,} queries {will} leave records unscored.")
            minimum, maximum = min(minimum, cap), cap
        if rules := self.description.enforced_rules:
            notes.append(f"The service may block this client first, by {' or '.join(rules)}.")
        each = (-(-queries // clients) for queries in (minimum, maximum))
        waits = [rate.min_seconds(queries) if rate else None for queries in each]
        setup = stride * (price.setup + known * price.minimum)
        said, tokens = self.description, self._tokens(maximum, known)
        if tokens and said.token_rate:
            wait = said.token_rate.min_seconds(tokens // clients)
            waits = [max(waits[0] or 0, wait * minimum // maximum), max(waits[1] or 0, wait)]
        if tokens and (left := said.token_quota_remaining) is not None and left * clients < tokens:
            notes.append(f"The quota of {left:,} tokens may leave records unscored.")
        costs = self.count, setup, minimum, maximum, waits[0], waits[1]
        return Estimate(*costs, tuple(notes), tokens)

    def _tokens(self, queries: int, known: int) -> int | None:
        """The tokens in so many queries: of cover, of `known` non-members, and of the top."""
        spec, context, settings = self.description.spec, self.context, self.settings
        if not spec.is_language_model:
            return None
        probes = queries // (1 + settings.cover_ratio)
        first = min(probes, known * settings.repeats)
        # That ranking would have a dry run wait for the base.
        top = slice(None) if settings.ranking == BASE_LOSS else self.selection()
        scored = context.candidates.take(top).take(slice((probes - first) // settings.repeats))
        parts = (
            (self.cover, queries - probes),
            (self.thresholds.records, first),
            (scored, probes - first),
        )
        base = context.references.base
        return sum(expected_tokens(spec, base, data, n) or 0 for data, n in parts if data)

    def require_affordable(self) -> None:
        first = self.estimate().setup_queries + self.price.minimum * self.settings.stride
        if (cap := self.allowance) is not None and cap < first and not self.cache.size:
            name = "--budget allows" if cap == self.settings.budget else "this client's quota has"
            raise LeakgaugeError(
                f"{self.settings.method} needs {first:,} or more queries for its first record, "
                f"and {name} {cap:,}."
            )

    def _mismatches(self) -> list[str]:
        spec, candidates = self.description.spec, self.context.candidates
        for records in (candidates, self.context.auxiliary, self.non_members):
            if records is not None:
                records.shaped_for(spec, "The target")
                spec.task.labels(records, "the target's")
        rankers = self.ranking_references
        if rankers and rankers.folder.manifest.data_fingerprint != self.data_fingerprint:
            return ["The references that rank were trained on other candidates."]
        if any(m.task.name != spec.task.name for m in self.context.references.models):
            return ["The references were trained for another task than the target's."]
        return []

    def _unmet_needs(self) -> list[str]:
        problems = self._lacks(self.settings.method, self.method)
        if problems:
            working = [name for name in METHODS if self._would_work(name)]
            problems.append(f"These methods would work: {', '.join(working) or 'none'}.")
        if self.settings.ranking == BASE_LOSS:
            problems += [f"The ranking {BASE_LOSS} needs --base."] * (
                not self.ranking_references.base
            )
        elif self.settings.ranking != RANDOM and not self.ranking_references:
            problems.append(f"The ranking {self.settings.ranking} needs --references.")
        return problems

    def _would_work(self, name: str) -> bool:
        return not self._lacks(name, make_method(name, {}, bool(self.context.references)))

    def _lacks(self, name: str, method: Method) -> list[str]:
        needs, context, references = method.needs(), self.context, self.context.references
        auxiliary, task = len(context.auxiliary or ()), self.description.spec.task
        only = needs.task or type(task)
        unmet: Mapping[str, bool] = {
            f"the {needs.endpoint} endpoint, which is not open to you": needs.endpoint
            not in self.description.endpoints,
            f"a model for {only.name}": not isinstance(task, only),
            "--references": needs.references and not references,
            f"{needs.rounds} or more pairs of references": 0 < references.rounds < needs.rounds,
            "references that have gradients, such as networks": (
                needs.gradients and bool(references) and not references.have_gradients
            ),
            f"{needs.non_members} or more known non-members (--non-members or --auxiliary)": (
                needs.non_members > context.known_non_members
            ),
            f"{needs.auxiliary:,} or more auxiliary records (--auxiliary), and has {auxiliary:,}": (
                needs.auxiliary > auxiliary
            ),
            "the model that the target was fine-tuned from (--base)": (
                needs.base and references.base is None
            ),
            f"records of numbers, not {context.candidates.kind.name}": (
                needs.numbers and not context.candidates.kind.can_be_searched
            ),
            "images for extra views": needs.views > context.candidates.kind.views,
        }
        return [f"{name} needs {what}." for what, lacking in unmet.items() if lacking]

    def _threshold_source(self) -> ThresholdSource:
        settings = self.settings
        if settings.threshold is not None:
            return GivenThreshold(settings.threshold)
        if self.non_members is not None:
            return KnownNonMembers(self.non_members, settings.fpr)
        context = self.context
        if not (context.references or len(context.non_member_rows)) and (
            known := self.method.set_up_records(context)
        ):
            return KnownNonMembers(known, settings.fpr)
        calibrator = ThresholdCalibrator(self.method, self.context, settings.rehearsals)
        return Rehearsed(calibrator, settings.ranking, self.ranking_references, settings.fpr)

    def _threshold_problems(self) -> list[str]:
        settings, known = self.settings, self.non_members is not None
        if known and settings.threshold is not None:
            return ["Give --threshold or --non-members, not both."]
        if known and self.method.needs().references:
            return [
                f"{settings.method} scores only the references' candidates; omit --non-members."
            ]
        if settings.stop_after and not self.thresholds.can_set:
            return ["--stop-after needs a threshold: --references, --non-members or --threshold."]
        return []
