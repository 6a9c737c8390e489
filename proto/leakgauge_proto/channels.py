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
        *([("grpc.default_authority", authority)] if authority else []),
    ]
    files = ca_certificate, client_key or client_certificate, client_certificate
    if not (tls or any(files)):
        return grpc.insecure_channel(address, options)
    contents = (Path(file).read_bytes() if file else None for file in files)
    return grpc.secure_channel(address, grpc.ssl_channel_credentials(*contents), options)


def bearer(key: str | None) -> list[tuple[str, str]]:
    """The header that carries a key. Raises ValueError for one that cannot travel in it."""
    if key and not calls.is_key(key.strip()):
        raise ValueError(
            f"an API key is up to {calls.MAX_KEY_LENGTH:,} ASCII characters, with no space"
        )
    return [(calls.KEY_HEADER, f"Bearer {key.strip()}")] if key else []


def reason_and_hint(error: grpc.RpcError) -> tuple[str, float | None]:
    """Why a server refused a call, and after how many seconds to try again, where it says."""
    trailers: dict[str, Any] = dict(error.trailing_metadata() or ())  # type: ignore[arg-type]
    info, hint = error_details_pb2.ErrorInfo(), error_details_pb2.RetryInfo()
    for detail in status_pb2.Status.FromString(trailers.get(calls.STATUS_TRAILER, b"")).details:
        detail.Unpack(info if detail.Is(info.DESCRIPTOR) else hint)
    hinted = hint.HasField("retry_delay")
    return info.reason, hint.retry_delay.ToMilliseconds() / 1000 if hinted else None
