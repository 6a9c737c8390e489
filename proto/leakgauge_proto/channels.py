"""A gRPC channel, the header that carries a key over it, and a refusal's trailers."""

from pathlib import Path
from typing import Any

import grpc
from google.rpc import error_details_pb2, status_pb2

from leakgauge_proto import calls

File = Path | str | None


def open_channel(
    address: str,
    tls: bool,
    ca_certificate: File,
    client_certificate: File = None,
    client_key: File = None,
    authority: str | None = None,
) -> grpc.Channel:
    """Opens a channel. Raises ValueError for a malformed address."""
    options: list[tuple[str, Any]] = [
        ("grpc.enable_http_proxy", not calls.is_loopback(address)),
        ("grpc.max_receive_message_length", 2**30),
        # So that a server which has come back is found soon, however long it was away.
        ("grpc.max_reconnect_backoff_ms", 2000),
    ]
    if authority:
        options.append(("grpc.default_authority", authority))
    if not (tls or ca_certificate or client_certificate or client_key):
        return grpc.insecure_channel(address, options)
    credentials = grpc.ssl_channel_credentials(
        root_certificates=_contents(ca_certificate),
        private_key=_contents(client_key or client_certificate),
        certificate_chain=_contents(client_certificate),
    )
    return grpc.secure_channel(address, credentials, options)


def _contents(file: File) -> bytes | None:
    return Path(file).read_bytes() if file else None


def bearer(key: str | None) -> list[tuple[str, str]]:
    """Returns the header for a key, if any. Raises ValueError for one that cannot travel in it."""
    if not key:
        return []
    if not calls.is_key(key.strip()):
        raise ValueError(
            f"an API key is up to {calls.MAX_KEY_LENGTH:,} ASCII characters, with no space"
        )
    return [(calls.KEY_HEADER, f"Bearer {key.strip()}")]


def reason_and_hint(error: grpc.RpcError) -> tuple[str, float | None]:
    """Reads why a server refused a call, and after how many seconds to try again, if it says."""
    trailers: dict[str, Any] = dict(error.trailing_metadata() or ())  # type: ignore[arg-type]
    info = error_details_pb2.ErrorInfo()
    hint = error_details_pb2.RetryInfo()
    for detail in status_pb2.Status.FromString(trailers.get(calls.STATUS_TRAILER, b"")).details:
        detail.Unpack(info if detail.Is(info.DESCRIPTOR) else hint)
    if not hint.HasField("retry_delay"):
        return info.reason, None
    return info.reason, hint.retry_delay.ToMilliseconds() / 1000
