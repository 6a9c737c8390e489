"""The references of a model that shows nothing of its training, such as an endpoint."""

from dataclasses import replace

from leakgauge.audits.plan.setup import AuditSetup
from leakgauge.methods import make_method
from leakgauge.references.family_search import usual_trainer

# Records times classes. A forest keeps a share of each class in each node: past this, gigabytes.
_MAX_CELLS = 2_000_000


def with_family(setup: AuditSetup) -> AuditSetup:
    """Plans to choose the references' family from the model's replies, where that can be done.

    Choosing takes replies and time, so it waits until the audit runs. Until then a trainer of the
    usual family holds the place.
    """
    if not (setup.references.is_guessed and _can_choose(setup)):
        return setup
    placeholder = usual_trainer(setup.description.spec.task.name)
    references = replace(setup.references, trainer=placeholder, without_family=setup.references)
    return replace(setup, references=references)


def _can_choose(setup: AuditSetup) -> bool:
    task, endpoints = setup.description.spec.task, setup.description.endpoints
    if not (setup.records.has_inputs and setup.records.candidates.kind.suits_families):
        return False
    if not (task.scores_classes or task.predicts_numbers):
        return False
    if len(setup.records.candidates) * task.width > _MAX_CELLS:
        return False
    # Labels say too little to choose by, and the best attack on them needs references' gradients.
    if "score" not in endpoints or setup.disclosure.label_only:
        return False
    # A model that has gradients is a network, as the built-in references are.
    if "gradient" in endpoints or setup.source.is_network:
        return False
    methods = (make_method(name, {}, has_references=True) for name in setup.options.methods)
    return not any(method.needs().gradients for method in methods)
