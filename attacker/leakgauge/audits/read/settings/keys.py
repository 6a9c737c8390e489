"""The keys of a settings file. A test holds them to the flags of `audit` and `harden`."""

import difflib
import re
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from leakgauge.audits.read.settings import values
from leakgauge.audits.read.settings.values import Reader, several, whole
from leakgauge_models.common import plain

AUDIT = "audit"
HARDEN = "harden"
MODEL_OPTIONS = "model_options"
TABLE_OPTIONS = "table_options"
ABOUT = "about"
# These three are no flags. The settings that an audit stores may need them.
MUST_BE_GIVEN = "must_be_given"
IMPORT_FROM = "import_from"
PART_OF = "part_of"

ONLY_FOR_HARDEN = ("max_accuracy_drop", "keep", "cut_off")
# To `audit` these are a claim and its test. To `harden` they are a goal, and a limit on cost.
WITH_TWO_MEANINGS = ("epsilon", "delta", "canaries")
# What the table named after each command may hold. Any other key there may have been meant for
# both commands, and the other would silently go without it.
IN_TABLE_OF = {
    AUDIT: ("out", *WITH_TWO_MEANINGS),
    HARDEN: ("out", *WITH_TWO_MEANINGS, *ONLY_FOR_HARDEN),
}


class Key(NamedTuple):
    read: Reader
    into: str | None = None  # the mapping of options that it is an entry of
    flag: str | None = None  # as it is typed, where that does not follow from the argument's name


# By the name of the argument, or of the entry.
KEYS = {
    "model": Key(values.path),
    "predictions": Key(values.path),
    "members": Key(values.path),
    "non_members": Key(values.path),
    "data": Key(values.path),
    "split": Key(values.text),
    "out": Key(values.path),
    "max_accuracy_drop": Key(values.share),
    "keep": Key(several(values.text)),
    "cut_off": Key(values.text),
    "label": Key(values.text, TABLE_OPTIONS),
    "id": Key(values.text, TABLE_OPTIONS),
    "input": Key(values.text, TABLE_OPTIONS),
    "person": Key(values.text, TABLE_OPTIONS),
    "text": Key(several(values.text), TABLE_OPTIONS),
    "missing": Key(several(values.cell), TABLE_OPTIONS),
    "decimal": Key(values.text, TABLE_OPTIONS),
    "encoding": Key(values.text, TABLE_OPTIONS),
    "by": Key(values.text),
    "auxiliary": Key(values.path),
    "task": Key(values.word, MODEL_OPTIONS),
    "classes": Key(values.as_written, MODEL_OPTIONS),
    "outputs": Key(values.word, MODEL_OPTIONS),
    "weights": Key(values.path, MODEL_OPTIONS),
    "base": Key(values.path, MODEL_OPTIONS),
    "trust": Key(values.as_written, MODEL_OPTIONS),
    "allow_pickle": Key(values.switch, MODEL_OPTIONS),
    "trust_remote_code": Key(values.switch, MODEL_OPTIONS),
    MODEL_OPTIONS: Key(values.as_written, flag="model-option"),
    TABLE_OPTIONS: Key(values.as_written),
    "pairs": Key(whole(0)),
    "like": Key(values.path),
    "trainer": Key(values.path),
    "arch": Key(values.word),
    "preset": Key(values.word),
    "recipe": Key(values.path),
    "epochs": Key(whole(1)),
    "workers": Key(whole(1)),
    "cluster": Key(values.text),
    "methods": Key(several(values.word), flag="method"),
    "patterns": Key(several(values.pattern), flag="pattern"),
    "fpr": Key(values.rate),
    "top": Key(values.amount),
    "budget": Key(values.amount),
    "config": Key(values.path),
    "fail_above": Key(values.share),
    "fail_above_group": Key(values.share),
    "fail_above_auc": Key(values.number),
    "accept_weak": Key(values.switch),
    "epsilon": Key(values.number),
    "delta": Key(values.number),
    "canaries": Key(whole(0)),
    "prior": Key(values.rate),
    "images": Key(whole(0)),
    "price": Key(values.number),
    "token_price": Key(values.number),
    "client": Key(values.text),
    "api_key": Key(values.text),
    "operator_key": Key(values.text),
    "headers": Key(several(values.text), flag="header"),
    "tls": Key(values.switch),
    "ca_certificate": Key(values.path),
    "client_certificate": Key(values.path),
    "client_key": Key(values.path),
    "dry_run": Key(values.switch),
    "seed": Key(whole(0)),
    ABOUT: Key(values.as_written),
    AUDIT: Key(values.as_written),
    HARDEN: Key(values.as_written),
    MUST_BE_GIVEN: Key(several(values.text)),
    IMPORT_FROM: Key(several(values.path)),
    PART_OF: Key(values.word),
}


def spelt(name: str) -> str:
    """Spells an argument or an option as its key, which is its flag without the dashes."""
    flag = KEYS[name].flag if name in KEYS else None
    return flag or name.replace("_", "-")


def _bare(key: str) -> str:
    """What is left of a key once letter case and the marks between its words are set aside."""
    return re.sub(r"[ _-]", "", plain(key))


def name_of(key: str, names: Iterable[str]) -> str | None:
    """Finds which of the `names` a key means, in the flag's spelling or in Python's."""
    return _by_spelling(tuple(names)).get(_bare(key))


def nearest(key: str, names: Iterable[str], likeness: float = 0) -> str | None:
    """Gives the name that a misspelt key is most like, if any reaches `likeness`, from 0 to 1."""
    spellings = _by_spelling(tuple(names))
    closest = difflib.get_close_matches(_bare(key[:100]), spellings, n=1, cutoff=likeness)
    return spellings[closest[0]] if closest else None


@cache
def _by_spelling(names: tuple[str, ...]) -> dict[str, str]:
    return {_bare(spelling): name for name in names for spelling in (name, spelt(name))}
