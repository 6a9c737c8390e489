"""The options of a model on another server.

They are kept out of `upstream`, because importing that package loads gRPC.
"""

from typing import Annotated, Literal

from pydantic import Field

from leakgauge_models.common.settings import AnyCase, CommaSeparated
from leakgauge_models.runtimes.general_options import GeneralOptions
from leakgauge_models.runtimes.text.options import TextOptions


class ServerOptions(GeneralOptions):
    """How to call a server, and how to read its replies."""

    columns: Annotated[tuple[str, ...] | None, CommaSeparated] = None  # that the server takes
    request: str | None = None  # where the rows go in a JSON body
    response: str | None = None  # where the answers are in a JSON reply
    rows: Annotated[Literal["lists", "objects"], AnyCase] | None = None  # a table's, in JSON
    timeout: float | None = Field(default=None, gt=0, le=86_400)  # seconds, for one reply
    # The cloud that is behind a gateway. Its own hosts are known without this.
    cloud: Annotated[Literal["sagemaker", "azure", "vertex"], AnyCase] | None = None
    # Whether to send the user's credentials for that cloud. By default only its own hosts get them.
    cloud_credentials: bool | None = None


class CompletionsServerOptions(ServerOptions, TextOptions):
    """The options of a /v1/completions endpoint, whose base's tokenizer is loaded here."""

    name: str | None = None  # of the model, where the endpoint has several
