"""What a server, or a gateway before it, asks of its callers: a key, headers and certificates."""

import os
import re
import ssl
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from string import Template

import grpc

from leakgauge_models.common.errors import LeakgaugeError
from leakgauge_proto import calls
from leakgauge_proto.channels import bearer, open_channel

Headers = Mapping[str, str] | Sequence[str] | None
_OURS = ("content-length", "transfer-encoding", "connection", "te", "accept-encoding")
_HEADER_FORM = "Write a header as 'NAME: VALUE', with $VARIABLE for a secret, and $$ for a $."


@dataclass(frozen=True)
class Credentials:
    """What a caller presents to a server. Its secrets stay out of its repr."""

    api_key: str | None = field(default=None, repr=False)
    headers: Headers = field(default=None, repr=False)
    tls: bool = False
    ca_certificate: Path | str | None = None
    client_certificate: Path | str | None = None
    client_key: Path | str | None = None  # where that is not in the certificate's file

    @property
    def uses_tls(self) -> bool:
        return bool(self.tls or self.ca_certificate or self.client_certificate or self.client_key)

    def all_headers(self) -> dict[str, str]:
        """The headers by their names in lower case. One that is given outright replaces the key."""
        if isinstance(self.headers, Mapping):
            pairs = list(self.headers.items())
        elif isinstance(self.headers, str):
            pairs = [_typed_header(self.headers)]
        else:
            pairs = [_typed_header(line) for line in self.headers or ()]
        try:
            return dict([*bearer(self.api_key), *(_checked(*pair) for pair in pairs)])
        except ValueError as error:
            raise LeakgaugeError(f"{str(error)[0].upper()}{str(error)[1:]}.") from None

    def grpc_headers(self) -> list[tuple[str, str]]:
        """The headers of a gRPC call. The host is the channel's to send."""
        return [(name, value) for name, value in self.all_headers().items() if name != "host"]

    def channel(self, address: str) -> grpc.Channel:
        """Opens a gRPC channel. Raises ValueError for a malformed address."""
        if self.uses_tls:
            self.tls_context()  # gRPC would report a bad file only as a failed connection
        host = self.all_headers().get("host")
        return open_channel(
            address, self.tls, self.ca_certificate, self.client_certificate, self.client_key, host
        )

    def tls_context(self) -> ssl.SSLContext:
        """Loads the certificates, and names any file that cannot be read."""
        if self.client_key and not self.client_certificate:
            raise LeakgaugeError("A client's key needs its certificate: give --client-certificate.")
        files = [self.ca_certificate]
        try:
            context = ssl.create_default_context(cafile=self.ca_certificate)
            if self.client_certificate:
                files = [self.client_certificate, self.client_key]
                context.load_cert_chain(self.client_certificate, self.client_key, password="")
        except OSError as error:
            cause = error.strerror
            if isinstance(error, ssl.SSLError):
                cause = "a certificate and its key are PEM, with no password"
            named = " and ".join(str(file) for file in files if file)
            raise LeakgaugeError(f"Cannot read {named}: {cause}.") from None
        return context


def _typed_header(line: str) -> tuple[str, str]:
    """Reads 'NAME: VALUE'. No message repeats the value, which may be a secret."""
    name, colon, value = line.partition(":")
    if not colon or not Template(value).is_valid():
        raise LeakgaugeError(_HEADER_FORM)
    variables = Template(value).get_identifiers()
    if unset := [variable for variable in variables if not os.environ.get(variable)]:
        raise LeakgaugeError(f"A header names the environment variable {unset[0]}, which is unset.")
    return name, Template(value).substitute(os.environ)


def _checked(name: str, value: str) -> tuple[str, str]:
    name = name.strip().lower()
    value = value.strip()
    if not re.fullmatch(r"[a-z0-9_.-]{1,128}", name) or name.endswith("-bin"):
        raise ValueError("a header's name is letters, digits and _ . -, and does not end in -bin")
    if name in _OURS:
        raise ValueError(f"the header {name} is leakgauge's to set")
    if len(value) > calls.MAX_KEY_LENGTH or not re.fullmatch(r"[ -~]*", value):
        raise ValueError(
            f"the header {name} must be up to {calls.MAX_KEY_LENGTH:,} printable ASCII characters"
        )
    return name, value
