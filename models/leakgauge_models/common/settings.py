"""Settings that users write, and manifests that leakgauge writes."""

import json
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from leakgauge_models.common.errors import LeakgaugeError, explain
from leakgauge_models.common.storage import FORMAT, read_text, require_known_format, write_json

# For a value that is one of leakgauge's own words, which are all in lower case.
AnyCase = BeforeValidator(lambda word: word.strip().lower() if isinstance(word, str) else word)
# One value may be written without its brackets.
OneOrMore = BeforeValidator(lambda one: [one] if isinstance(one, str | int | float) else one)


class Settings(BaseModel):
    """Checked, immutable settings, which refuse a misspelt key by name."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, protected_namespaces=()
    )

    @classmethod
    def checked(cls, values: Mapping[str, Any], source: object = "Bad setting") -> Self:
        """Builds the settings, or refuses with a message that starts with `source`."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise LeakgaugeError(f"{source}: {explain(error)}.") from None

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls.checked(read_document(path), path)

    def changed(self, **changes: Any) -> Self:
        """A checked copy. None means "not given", and changes nothing."""
        stated = {key: value for key, value in changes.items() if value is not None}
        return self.checked({**vars(self), **stated})


class Manifest(Settings):
    """A JSON file that says what a stored folder holds, and in which format."""

    format: int = FORMAT

    @classmethod
    def read(cls, path: Path) -> Self:
        document = read_document(path)
        require_known_format(document.get("format", FORMAT), path)
        return cls.checked(document, path)

    def write(self, path: Path) -> None:
        write_json(path, self.model_dump(mode="json"))


def read_document(path: Path) -> dict[str, Any]:
    """Parses a .json file as JSON, and any other as TOML."""
    text = read_text(path, max_bytes=16 * 2**20)
    is_json = path.suffix.lower() == ".json"
    kind = "JSON" if is_json else "TOML"
    try:
        document = json.loads(text) if is_json else tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise LeakgaugeError(f"{path} is not valid {kind}: {error}.") from None
    if not isinstance(document, dict):
        raise LeakgaugeError(f"{path} must hold one {kind} object.")
    return document


def comma_separated(value: Any) -> Any:
    """Reads a list that a flag gives as "a,b,c"."""
    if isinstance(value, str):
        return [part.strip() for part in value.split(",")]
    return [value] if isinstance(value, int | float) else value


CommaSeparated = BeforeValidator(comma_separated)
