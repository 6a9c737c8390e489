"""Names what a proxy leaves out of a language model's replies. None of it can be passed."""

import logging
from itertools import islice
from typing import Any

from leakgauge_models.runtimes.upstream import CompletionsRuntime
from leakgauge_models.runtimes.upstream.json_paths import JsonPath
from leakgauge_service.fields.names import (
    MAX_NAMES,
    NamedOnce,
    name_of,
    other_fields,
    withheld_note,
)

logger = logging.getLogger(__name__)

# The fields that the proxy's own replies have.
_WRITTEN: set[JsonPath] = {
    *((key,) for key in ("id", "object", "created", "model")),
    *(("choices", key) for key in ("index", "text", "finish_reason")),
    *(("choices", "logprobs", key) for key in ("tokens", "token_logprobs", "top_logprobs")),
    ("choices", "logprobs", "text_offset"),
    *(("usage", key) for key in ("prompt_tokens", "completion_tokens", "total_tokens")),
}


def name_withheld_fields(upstream: CompletionsRuntime) -> list[str]:
    """Returns the notes for the start, and has each field that comes later logged once."""
    withheld = list(islice(other_fields(upstream.first_reply, _WRITTEN), MAX_NAMES + 1))
    named = NamedOnce("withheld fields", withheld)

    def name_new_fields(document: Any) -> None:
        for path in named.new_among(other_fields(document, _WRITTEN)):
            logger.warning("A reply had a new field, %s, which is withheld.", name_of(path))

    upstream.on_reply = name_new_fields
    if not withheld:
        return []
    return [withheld_note(withheld), "a language model's further fields cannot be passed"]
