"""What a cloud adds to plain HTTP: its hosts, its credentials, its limit and its errors."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, ClassVar

from leakgauge_models.common import LeakgaugeError
from leakgauge_models.runtimes.server_options import ServerOptions
from leakgauge_models.runtimes.upstream.clouds.deployments import Deployments
from leakgauge_models.runtimes.upstream.clouds.signing import Signer, SignIn
from leakgauge_proto import calls

if TYPE_CHECKING:
    from httpx import URL

# Where a user may have put a credential of her own. The cloud's library is then not asked.
_KEY_HEADERS = {calls.KEY_HEADER, "api-key", "x-goog-api-key"}
_KEY_PARAMETERS = {"key", "access_token", "X-Amz-Signature"}


class Cloud(ABC):
    """One endpoint on a cloud. Each cloud is a subclass. Making one sends nothing."""

    name: ClassVar[str]  # of its extra, of its dialect, and in --model-option cloud
    title: ClassVar[str]
    hosts: ClassVar[re.Pattern[str]]  # that are surely the cloud's own
    route: ClassVar[re.Pattern[str]]  # of a prediction, at the end of a path
    usual_route: ClassVar[str]  # the same, for a message
    max_body_bytes: ClassVar[int]
    deployment_header: ClassVar[str]  # of a reply, naming the model that gave it
    how_to_choose_deployment: ClassVar[str]
    how_to_sign_in: ClassVar[str]
    permission: ClassVar[str]  # that a caller needs

    def __init__(self, url: str, options: ServerOptions) -> None:
        self._wants_credentials = options.cloud_credentials
        # With `request`, the path is the user's own, and any part of it may be a secret.
        self.endpoint = self._shown(url) if options.request is None else calls.without_secrets(url)
        self.deployments = Deployments(self.endpoint, self.how_to_choose_deployment)

    @abstractmethod
    def signer(self, host: str) -> Signer:
        """Finds the user's credentials with the cloud's own library, for requests to this host."""

    @abstractmethod
    def usual_status(self, status: int, headers: Mapping[str, str], body: bytes) -> int:
        """Returns the status that an ordinary server would give for this error of the cloud's."""

    @staticmethod
    def status_for_container(status: int) -> int:
        """Returns the usual status for an error of the model's container, which a cloud wraps."""
        if status in (413, 429, 502, 503, 504):
            return status
        return 400 if 400 <= status < 500 else 500

    def sends_credentials(self, url: "URL", headers: Mapping[str, str]) -> bool:
        """Decides whether requests to this URL carry the credentials that the library finds.

        `url` is the client's own reading of the address, so this is the host that it connects to.
        """
        has_own = bool(_KEY_HEADERS & headers.keys() or _KEY_PARAMETERS & set(url.params))
        if self._wants_credentials and has_own:
            raise LeakgaugeError(
                "Give either a key of your own or --model-option cloud_credentials=true, and not "
                "both. A key may also come from the variable LEAKGAUGE_API_KEY."
            )
        sends = self._wants_credentials
        if sends is None:
            sends = not has_own and self.hosts.fullmatch(url.host) is not None
        if sends and url.scheme != "https" and not calls.is_loopback_host(url.host):
            raise LeakgaugeError(
                f"Credentials for {self.title} are sent only over TLS. Write https://."
            )
        return sends

    def sign_in(self, url: "URL", headers: Mapping[str, str]) -> SignIn | None:
        """Gets the user's credentials, if this URL is to have them."""
        if not self.sends_credentials(url, headers):
            return None
        # Through a tunnel, only the header Host names the service.
        host = headers.get("host", url.host).lower()
        return SignIn(lambda: self.signer(host), self.title, self.how_to_sign_in)

    def advice_on_refusal(self, is_signed_in: bool) -> str:
        """Says what to do after a 401 or a 403."""
        if is_signed_in:
            return (
                f"{self.title} refused your credentials. They need the permission "
                f"{self.permission}, and must not have expired. {self.how_to_sign_in}"
            )
        return (
            "If you gave a key, by --api-key, --header or LEAKGAUGE_API_KEY, it was refused. Your "
            f"account's credentials for {self.title} were not sent. To send them, give no key, and "
            "give --model-option cloud_credentials=true."
        )

    def _shown(self, url: str) -> str:
        """Returns the URL without secrets. An endpoint's name stays, however random it looks."""
        shown = calls.without_secrets(url)
        found = self.route.search(re.split("[?#]", url.strip())[0])
        if found is None or shown == calls.UNREADABLE_URL:
            return shown
        return calls.without_secrets(url.strip()[: found.start()]) + found[0]
