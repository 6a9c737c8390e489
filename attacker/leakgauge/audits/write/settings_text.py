"""Writes an audit's options as the settings file that would repeat it, without any secret."""

import re
import textwrap
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tomli_w

from leakgauge.audits.options import AuditOptions
from leakgauge.audits.read.settings import keys, paths
from leakgauge.audits.read.settings.file import is_setting
from leakgauge.audits.read.settings.keys import ABOUT, KEYS, MODEL_OPTIONS, spelt
from leakgauge.audits.read.settings.merging import SECRETS, SecretFromVariable
from leakgauge.common.quantities import percent
from leakgauge.reports.about import About
from leakgauge_models.common import printable
from leakgauge_models.common.credentials import Headers
from leakgauge_models.runtimes import ModelOptions
from leakgauge_models.runtimes.upstream.clouds import cloud_of
from leakgauge_models.training.privacy import Privacy
from leakgauge_proto.calls import is_endpoint, without_secrets

OF_A_PART_OF_HARDEN = """\
# This audit is a part of `leakgauge harden`, and `leakgauge audit` cannot repeat it alone: harden
# adds attacks of its own, and trains the new model's references as it trained that model.
# To repeat both audits, give `leakgauge harden --settings` the settings in the folder above.
part-of = "harden"
"""
# A header's value that has only variables, after a scheme such as Bearer.
_REFERENCE = re.compile(
    r"\s*((bearer|basic|token|key|api-?key)\s+)?((\$[a-z_]\w*|\$\{[a-z_]\w*\})[:\s]*)+",
    re.IGNORECASE | re.ASCII,
)
_COMMENT_WIDTH = 100


def audit_settings(options: AuditOptions) -> str:
    """Gives the text of the settings.toml of `audit`."""
    return settings_text(keys.AUDIT, options, options.claim, {})


def settings_text(
    command: str, options: AuditOptions, privacy: Privacy | None, goals: Mapping[str, Any]
) -> str:
    """Gives a command's settings. `goals` has the arguments that only `harden` takes."""
    stated = _stated(_arguments(options))
    modules = paths.modules_among(stated)
    homes = (paths.folder_with(module, paths.import_folders()) for module in modules)
    import_from = sorted({str(home) for home in homes if home})

    store = _Store(options.model.options)
    document = store.table(stated | _stated({keys.IMPORT_FROM: import_from}))
    if isinstance(options.model.model, str) and is_endpoint(options.model.model):
        for name in SECRETS:
            if secret := getattr(options.model.access, name):
                document[spelt(name)] = store.secret(name, secret)
    if headers := store.headers(options.model.access.headers):
        document[spelt("headers")] = headers
    model_options = store.table(_stated(options.model.options.model_dump(exclude_unset=True)))

    own = {"canaries": options.canaries, **goals}
    if privacy is not None:
        own |= {"epsilon": privacy.epsilon, "delta": privacy.delta}
    own = store.table(_stated(own))
    # So a folder that was moved or copied is repeated in its new place, and not in its old one.
    if command == keys.AUDIT:
        document["out"] = "."
    else:
        own["out"] = "."

    tables = {command: own, spelt(MODEL_OPTIONS): model_options, ABOUT: _about(options.about)}
    whole = _stated({spelt(keys.MUST_BE_GIVEN): store.must_be_given, **document, **tables})
    opening = (
        f"Give this file to `leakgauge {command} --settings` to repeat what was done in this "
        "folder. It names your files, so keep it private."
    )
    return "".join(map(_comment, [opening, *store.notes])) + tomli_w.dumps(whole)


def _arguments(options: AuditOptions) -> dict[str, Any]:
    """Gives the arguments that `audit` and `harden` read alike, apart from those with secrets."""
    model, data, training = options.model, options.data, options.training
    budget = options.budget
    return {
        "model": model.model,
        "predictions": model.predictions,
        "members": data.members,
        "non_members": data.non_members,
        "data": data.data,
        "split": data.split,
        **data.table.model_dump(exclude_defaults=True),
        "by": options.by,
        "auxiliary": data.auxiliary,
        "pairs": options.pairs,
        "like": training.like,
        "trainer": training.trainer,
        "arch": training.arch,
        "preset": training.preset,
        "recipe": training.recipe,
        "epochs": training.epochs,
        "workers": options.workers,
        "cluster": options.cluster,
        "methods": options.methods,
        "patterns": options.patterns,
        "fpr": as_share(options.fpr),
        "top": options.top,
        "budget": budget.queries if budget.tokens is None else f"{budget.tokens} tokens",
        "config": model.config,
        "fail_above": as_share(options.gate.share),
        "fail_above_group": as_share(options.gate.group_share),
        "fail_above_auc": options.gate.auc,
        "accept_weak": bool(options.accept_weak) or None,
        "prior": as_share(options.prior),
        "images": options.images or None,
        "price": options.prices.price,
        "token_price": options.prices.token_price,
        "client": model.access.client,
        "tls": bool(model.access.tls) or None,
        "ca_certificate": model.access.ca_certificate or None,
        "client_certificate": model.access.client_certificate or None,
        "client_key": model.access.client_key or None,
        "seed": options.seed,
    }


def as_share(share: float | None) -> str | float | None:
    """Writes a share as a percentage, unless that would round it."""
    if share is None:
        return None
    written = percent(share)
    is_exact = "e" not in written and float(f"{written[:-1]}e-2") == share
    return written if is_exact else share


def _stated(values: Mapping[str, Any]) -> dict[str, Any]:
    """Leaves out what is None, an empty list or an empty table."""
    return {
        name: value
        for name, value in values.items()
        if value is not None and not (type(value) in (list, tuple, dict) and not value)
    }


def _about(about: About) -> dict[str, Any]:
    stated = about.model_dump(exclude_defaults=True)
    if any(map(is_setting, about.class_names)):
        stated["class_names"] = list(about.class_names.items())
    return {spelt(name): value for name, value in stated.items()}


def _comment(paragraph: str) -> str:
    lines = textwrap.wrap(
        printable(paragraph), _COMMENT_WIDTH - 2, break_long_words=False, break_on_hyphens=False
    )
    return "".join(f"# {line}\n" for line in lines) + "\n"


class _Store:
    """Makes values fit to be stored, and keeps a note of each that must be given again."""

    def __init__(self, model_options: ModelOptions) -> None:
        self._model_options = model_options
        self.must_be_given: list[str] = []
        self.notes: list[str] = []

    def table(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Gives the values by their keys, without those that cannot be stored."""
        table = {}
        for name, value in values.items():
            if name in paths.PATHS and paths.is_path(Path.cwd(), name, value):
                value = paths.absolute(value)
            if isinstance(value, np.generic):
                value = value.item()
            if obstacle := _obstacle(name, value, self._model_options):
                self.must_be_given.append(spelt(name))
                self.notes.append(f"Give {spelt(name)} again. {obstacle}")
            else:
                table[spelt(name)] = value
        return table

    def secret(self, name: str, secret: str) -> str:
        """Gives the reference to a variable that stands for a key."""
        if isinstance(secret, SecretFromVariable):
            variable = secret.variable
        else:
            variable = f"LEAKGAUGE_{name.upper()}"
        self.notes.append(f"The {spelt(name)} is not stored. Set ${variable} to it.")
        return f"${variable}"

    def headers(self, headers: Headers) -> list[str]:
        """Gives the headers as lines, with a variable in the place of each value."""
        lines = []
        for name, reference in _references(headers):
            if reference is None:
                reference = "$LEAKGAUGE_HEADER_" + re.sub(r"[^A-Z0-9]", "_", name.upper())
                self.notes.append(
                    f"The value of the header {name} is not stored. Set {reference} to it."
                )
            lines.append(f"{name}: {reference}")
        return lines


def _references(headers: Headers) -> Iterable[tuple[str, str | None]]:
    """Yields each header's name, and its value if that only refers to variables."""
    if isinstance(headers, Mapping):  # whose values are sent as they are
        yield from ((str(name).strip(), None) for name in headers)
        return
    for line in [headers] if isinstance(headers, str) else headers or ():
        name, colon, value = line.partition(":")
        if colon:  # any other line is refused by an endpoint, and may be a bare secret
            yield name.strip(), value.strip() if _REFERENCE.fullmatch(value) else None


def _obstacle(name: str, value: Any, model_options: ModelOptions) -> str | None:
    """Says why a value cannot be stored, if there is a reason."""
    if isinstance(value, list | tuple) and name not in paths.PATHS:
        return next(filter(None, (_obstacle(name, each, model_options) for each in value)), None)
    if not isinstance(value, str | int | float):
        return f"It was an object in Python, of the type {type(value).__name__}."
    if not isinstance(value, str):
        return None
    if re.search("[\ud800-\udfff]", value):
        return "Its name is not valid Unicode."
    if not _is_address(name, value):
        return None
    # A cloud's route has long names and ids, which would otherwise be taken for tokens.
    cloud = cloud_of(value, model_options) if name == "model" else None
    shown = cloud.endpoint if cloud else without_secrets(value)
    if shown.lower().rstrip("/") == value.strip().lower().rstrip("/"):
        return None
    return f"It may hold a secret. Without that, it was {shown}"


def _is_address(name: str, value: str) -> bool:
    """Tells an address from a text that may only look like one, such as a pattern for links."""
    is_model_option = name not in KEYS
    return name == "cluster" or ("://" in value and (name in paths.PATHS or is_model_option))
