"""What may be shown of a server's own error, which can repeat a secret or a whole record."""

import re
from collections.abc import Mapping, Sequence

from leakgauge_models.common.errors import abridged

_LONGEST_READ = 2000
_LONGEST_SHOWN = 200
_WORD = re.compile(r"\w+")
# Letters alone, as in a sentence or a name in code. A record in base64 or in hex has none such.
_PLAIN_WORD = re.compile(r"[A-Za-z][a-z]*(_[a-z]+|[A-Z][a-z]{2,})*_?|[A-Z_]{2,24}")
# These say nothing of a record, and any request has them by chance.
_COMMON_WORDS = frozenset(
    {"a", "an", "and", "are", "as", "at", "be", "but", "by", "can", "for", "got", "has", "in"}
    | {"is", "it", "not", "of", "on", "or", "the", "to", "was"}
)


def excerpt(text: str, secrets: Sequence[str], request: bytes = b"") -> str:
    """Returns the start of a server's words, without any secret.

    Of an answer to a request with records, it keeps only plain words that the request did not have.
    Numbers all go, since a server may write them in another way.
    """
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) > 3:
            text = text.replace(secret, "***")
    text = " ".join(text[:_LONGEST_READ].split())
    if request:
        text = _without_words_of(request.lower(), abridged(text, 2 * _LONGEST_SHOWN))
    return abridged(text, _LONGEST_SHOWN).rstrip(".")


def secrets_in(headers: Mapping[str, str]) -> list[str]:
    """Lists each header's value and each of its words, any of which a server may repeat."""
    return [word for value in headers.values() for word in (value, *re.split("[ ;,=]", value))]


def _without_words_of(request: bytes, text: str) -> str:
    def is_safe(word: str) -> bool:
        if word in _COMMON_WORDS:
            return True
        # A part of one of the request's words counts too, since a server may cut a cell short.
        return bool(_PLAIN_WORD.fullmatch(word)) and word.lower().encode() not in request

    # A record's line break may come back as \\n, joined to the next word.
    text = re.sub(r"\\+[nrt]", " ", text)
    safe = {word for word in set(_WORD.findall(text)) if is_safe(word)}
    blanked = _WORD.sub(lambda word: word[0] if word[0] in safe else "…", text)
    return re.sub(r"…([^\w]*…)+", "…", re.sub(r"[^ -~…]", "", blanked))
