"""Settles at start which fields of an upstream's replies pass, and then picks them from each."""

import difflib
import logging
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from itertools import islice
from typing import Any

from leakgauge_models.common import Array, InputsRefused, LeakgaugeError, some_of
from leakgauge_models.common.errors import UpstreamError
from leakgauge_models.runtimes import ModelAdapter
from leakgauge_models.runtimes.upstream import JsonRuntime, RemoteRuntime, UpstreamRuntime
from leakgauge_models.runtimes.upstream.json_paths import JsonPath, parse_path
from leakgauge_models.runtimes.upstream.relays import Relay
from leakgauge_models.tasks import Disclosure
from leakgauge_service.config import ALL_FIELDS, ServiceConfig
from leakgauge_service.fields.documents import ABSENT, WHOLE, is_within, picked, settled, size_of
from leakgauge_service.fields.evidence import hidden_rows
from leakgauge_service.fields.guard import FieldGuard, JudgedBatch
from leakgauge_service.fields.ids import StandIns
from leakgauge_service.fields.joining import Part, ReplyForm
from leakgauge_service.fields.names import (
    MAX_NAMES,
    NamedOnce,
    can_be_listed,
    name_of,
    other_fields,
    setting_for,
    withheld_note,
)
from leakgauge_service.fields.samples import Batch, Sampler, batches_of, named_and_usual_outputs

logger = logging.getLogger(__name__)


class ReplyFields:
    """The fields of a classifier's or a regressor's replies, beside its scores and labels."""

    def __init__(
        self,
        model: ModelAdapter,
        upstream: RemoteRuntime,
        config: ServiceConfig,
        labels: Collection[str],
    ) -> None:
        """`labels` names the upstream's outputs of labels."""
        self._model = model
        self._upstream = upstream
        self._config = config
        setting = config.upstream.pass_fields
        self._listed = (".",) if setting == ALL_FIELDS else tuple(setting)
        self.policy = _policy_in_effect(config)

        # Of the Open Inference Protocol: the outputs of a usual reply, and all that are known.
        self.usual_outputs: list[str] = []
        self._known_outputs: list[str] = []
        given: list[str] = []
        if isinstance(upstream, UpstreamRuntime):
            named, usual = named_and_usual_outputs(model, upstream)
            published = [tensor.name for tensor in upstream.metadata.outputs]
            self.usual_outputs = list(usual)
            given = list(usual | named)
            self._known_outputs = list(dict.fromkeys([*given, *published]))
        self.sampler = Sampler(model, self._outputs_to_ask(self._known_outputs))
        try:
            self.examples = self.sampler.replies_to(model.example)
        except (InputsRefused, UpstreamError):
            if given == self._known_outputs:
                raise
            # A server may publish outputs that it does not give together.
            self.sampler = Sampler(model, self._outputs_to_ask(given))
            self.examples = self.sampler.replies_to(model.example)

        self._output_paths = {
            name: self._path_of_output(name) for name in (upstream.output, *labels)
        }
        self.paths = list(dict.fromkeys(map(self._path_of, self._listed)))
        self.endpoints_needed = self._settle_endpoints_needed()
        self._guards: dict[JsonPath, FieldGuard] = {}
        if not self.policy.is_full:
            self._guard_listed_fields()

        withheld = list(islice(self._withheld_in_tests(), MAX_NAMES + 1))
        self.notes = [*self._notes_on_withheld(withheld), *self._notes_on_listed()]
        self._withheld = NamedOnce("withheld fields", withheld)
        self._lost = NamedOnce("fields that cannot be joined")
        self.passes_row_fields = any(map(self._may_speak_of_rows, self.paths))
        example = self.examples[0]
        self.values_a_row = size_of(picked(example.document, self.paths)) // example.rows

    # While serving.

    def passes(self, output: str) -> bool:
        """Whether a further output of the Open Inference Protocol is listed."""
        return WHOLE in self.paths or (output,) in self.paths

    def further_tensors(self) -> list[str]:
        """Lists the known outputs that pass beside the scores and labels."""
        further = [name for name in self._known_outputs if name not in self._output_paths]
        return [name for name in further if self.passes(name)]

    def name_new_fields(self, relay: Relay) -> None:
        """Tells the operator of any withheld field that these replies are the first to have."""
        for reply in relay.replies:
            for path in self._withheld.new_among(self._withheld_in(reply.document)):
                remedy = ""
                if self._can_be_listed(path):
                    remedy = (
                        f" To pass it, put under [upstream]: {setting_for(self._listed, [path])}"
                    )
                logger.warning(
                    "A reply had a new field, %s, which is withheld.%s", name_of(path), remedy
                )

    def cleared(
        self, inputs: Array, relay: Relay, ids: StandIns, unasked: Collection[JsonPath] = ()
    ) -> list[JsonPath]:
        """Lists the fields that may pass from these replies, whose rows have been charged for."""
        paths = [path for path in self.paths if path not in unasked]
        if self.policy.is_full:
            return paths
        if relay.is_lone_record:
            # Its reply may lack what is around the rows, and that must not count as a change.
            document = relay.replies[0].document
            paths = [path for path in paths if picked(document, [path]) is not ABSENT]
        batches = [self._judged(batch) for batch in batches_of(inputs, relay)]
        guards = [self._guards[path] for path in paths if path in self._guards]
        return [guard.path for guard in guards if guard.allows(batches, ids)]

    def notes_on_objections(self) -> list[str]:
        """Says which listed fields have been withheld since the start, and why."""
        return [
            f"the field {name_of(path)} is withheld until the service restarts, to keep the "
            f"disclosure policy: {guard.objection}"
            for path, guard in self._guards.items()
            if guard.objection
        ]

    def document(
        self, relay: Relay, paths: Collection[JsonPath], outputs: Iterable[str] = ()
    ) -> Any:
        """Returns these fields and outputs of a request's replies as one document, or ABSENT."""
        wanted = [*paths, *(self._output_paths[name] for name in outputs)]
        parts = [Part(reply.rows, picked(reply.document, wanted)) for reply in relay.replies]
        return self._form.joined(parts, self.name_lost)

    def has_rows(self, output: str) -> bool:
        """Whether a further output's first dimension counted rows in every test prediction."""
        return (output,) not in self._form.other_lists

    def name_lost(self, path: JsonPath) -> None:
        if self._lost.new_among([path]):
            logger.warning(
                "The field %s has no value where a request goes to the upstream in several "
                "batches, since their values cannot be joined.",
                name_of(path),
            )

    # At start.

    def _outputs_to_ask(self, outputs: list[str]) -> Sequence[str] | None:
        """Returns what a Relay must name, for a reply to have these outputs."""
        if not outputs:
            return None
        return () if outputs == self.usual_outputs else outputs

    def _settle_endpoints_needed(self) -> list[str]:
        """Lists the calls whose answers a field could show, so that a key must allow them."""
        if self.policy.label_only:
            return []
        if self.policy.decimals is None or not self._model.task.scores_classes:
            return ["score"]
        if self.paths and "label" not in self._config.open_endpoints:
            raise LeakgaugeError(
                "upstream.pass_fields could show the labels, which rounded scores do not. Open the "
                "endpoint label, or leave the setting out."
            )
        return ["score", "label"]

    def _path_of_output(self, name: str) -> JsonPath:
        upstream = self._upstream
        if not isinstance(upstream, JsonRuntime):
            return (name,)
        path = upstream.reader.path if name == upstream.output else upstream.paths[name]
        return settled(path, self.examples[0].document)

    def _can_be_listed(self, path: JsonPath) -> bool:
        if len(path) == 1 and path[0] in self._known_outputs:
            return can_be_listed(tuple(str(path[0]).split(".")))
        return can_be_listed(path)

    def _path_of(self, text: str) -> JsonPath:
        """Reads a listed path. An output's own name may have dots in it."""
        if text in self._known_outputs:
            return (text,)
        return settled(parse_path(text), self.examples[0].document)

    @cached_property
    def _repeated(self) -> list[Batch]:
        return self.sampler.replies_to(self._model.example)

    @cached_property
    def tests(self) -> list[Batch]:
        """The replies to all test predictions, which are many only where fields are judged."""
        tests = [*self.examples, *self._repeated, *self.sampler.of_lone_rows()]
        if WHOLE in self.paths:
            return tests
        return tests + self.sampler.of_mixed_rows()

    @cached_property
    def _form(self) -> ReplyForm:
        repeated = list(zip(self.examples, self._repeated, strict=False))
        return ReplyForm(self.tests, repeated, self._output_paths.values())

    def _judged(self, batch: Batch) -> JudgedBatch:
        return batch, hidden_rows(self._model, self.policy, batch, self._upstream.output)

    @cached_property
    def _judged_tests(self) -> list[JudgedBatch]:
        return [self._judged(test) for test in self.tests]

    def _guard_of(self, path: JsonPath) -> FieldGuard:
        return FieldGuard(
            path, self.policy, self._model.spec.classes, self._form, self._judged_tests
        )

    def _guard_listed_fields(self) -> None:
        """Gives each listed field a guard, and refuses all that would undo the policy at once."""
        scores = self._output_paths[self._upstream.output]
        objections = {}
        for path in self.paths:
            is_label = path in self._output_paths.values() and path != scores
            if is_within(scores, path) or is_within(path, scores):
                objections[path] = "it holds the model's own answers, which pass through the policy"
            elif is_label and self.policy.noise:
                objections[path] = (
                    "the model's own label is free of the noise. Unlisted, it passes as the class "
                    "with the highest noisy score"
                )
            elif not is_label:
                self._guards[path] = self._guard_of(path)
                if objection := self._guards[path].objection:
                    objections[path] = objection
        if objections:
            reasons = [
                f"Leave out {name_of(path) or 'the whole reply'}: {why}."
                for path, why in objections.items()
            ]
            raise LeakgaugeError(
                f"upstream.pass_fields would undo {self._policy_name}. {' '.join(reasons)}"
            )

    @property
    def _policy_name(self) -> str:
        if self._config.disclosure.is_full:
            return "the closing of the endpoint score"
        return f"the disclosure policy ({self._config.disclosure})"

    def _withheld_in(self, document: Any) -> Iterable[JsonPath]:
        if WHOLE in self.paths:
            return ()
        return other_fields(document, {*self.paths, *self._output_paths.values()})

    def _withheld_in_tests(self) -> Iterable[JsonPath]:
        """Lists the withheld fields, leaving out any that lies within another."""
        tests = self.examples
        is_judged = not self.policy.is_full and any(
            any(self._withheld_in(t.document)) for t in tests
        )
        if self.paths or is_judged:
            tests = self.tests
        documents = [test.document for test in tests]
        found = dict.fromkeys(path for one in documents for path in self._withheld_in(one))
        untested = [name for name in self._known_outputs if name not in documents[0]]
        found |= dict.fromkeys(self._withheld_in(dict.fromkeys(untested)))
        return (p for p in found if not any(p[:end] in found for end in range(1, len(p))))

    def _notes_on_withheld(self, withheld: list[JsonPath]) -> list[str]:
        if not withheld:
            return []
        notes = [withheld_note(withheld)]
        passable = [path for path in withheld[:MAX_NAMES] if self._can_be_listed(path)]
        if not self.policy.is_full:
            harmful = [path for path in passable if self._guard_of(path).objection]
            passable = [path for path in passable if path not in harmful]
            if harmful:
                names = ", ".join(map(name_of, harmful))
                notes.append(f"these cannot pass, as they could undo {self._policy_name}: {names}")
        if self.policy.is_full and len(passable) < len(withheld):
            setting = f'pass_fields = "{ALL_FIELDS}"'
        elif passable:
            setting = setting_for(self._listed, passable)
        else:
            return notes
        which = "them" if len(notes) == 1 else "the others"
        needs_http = isinstance(self._upstream, JsonRuntime) and self._config.http is None
        also = "give --http, and " if needs_http else ""
        return [*notes, f"to pass {which}, {also}put under [upstream]: {setting}"]

    def _notes_on_listed(self) -> list[str]:
        """Names the listed fields that no test prediction had, and any likely slip of the pen."""
        notes = []
        for path in self.paths:
            if any(picked(test.document, [path]) is not ABSENT for test in self.tests):
                continue
            note = f"no test prediction had the field {name_of(path)}, which will pass if it comes"
            if meant := self._likeliest_meant(path):
                note += f". Did you mean {meant}?"
            notes.append(note)
        needed = set(self.endpoints_needed)
        lacking = [
            key.client
            for key in self._config.keys
            if key.scopes & {"score", "label"} and not needed <= key.scopes
        ]
        if self.paths and lacking:
            scopes = " and ".join(self.endpoints_needed)
            notes.append(
                f"only keys that allow {scopes} get passed fields, so not {some_of(lacking)}"
            )
        return notes

    def _likeliest_meant(self, path: JsonPath) -> str | None:
        outputs = list(self._output_paths.values())
        seen = {field for test in self.tests for field in other_fields(test.document, outputs)}
        known = sorted(
            {field[:end] for field in (*seen, *outputs) for end in range(1, len(field) + 1)},
            key=name_of,
        )
        names = [name_of(field) for field in known if field[-1] == path[-1]]
        if not names:
            others = [name_of(field) for field in known if not is_within(path, field)]
            names = difflib.get_close_matches(name_of(path), others, n=1, cutoff=0.85)
        return names[0] if names else None

    def _may_speak_of_rows(self, path: JsonPath) -> bool:
        """Whether a passed field could tell more of a row than its scores and labels do."""
        if path in self._output_paths.values() or self.policy.noise:
            return False
        if path == WHOLE:
            return True
        # What would pass even under noise is the same for all rows, or is an id.
        strictest = Disclosure(noise=1)
        return FieldGuard(path, strictest, (), self._form, self._judged_tests).objection is not None


def _policy_in_effect(config: ServiceConfig) -> Disclosure:
    """Returns the disclosure policy. With Score closed, callers get labels only, whatever it is."""
    if "score" in config.open_endpoints:
        return config.disclosure
    return config.disclosure.changed(label_only=True)
