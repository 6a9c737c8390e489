"""A gRPC channel, and the header that carries a key over it."""

from pathlib import Path

import grpc

from leakgauge_proto import calls


def open_channel(address: str, tls: bool, ca_certificate: Path | str | None) -> grpc.Channel:
    """Opens a channel. Raises ValueError for a malformed address."""
    options = [
        ("grpc.enable_http_proxy", not calls.is_loopback(address)),
        ("grpc.max_receive_message_length", 2**30),
        # So that a server which has come back is found soon, however long it was away.
        ("grpc.max_reconnect_backoff_ms", 2000),
    ]
    if not tls and ca_certificate is None:
        return grpc.insecure_channel(address, options)
    roots = None if ca_certificate is None else Path(ca_certificate).read_bytes()
    return grpc.secure_channel(address, grpc.ssl_channel_credentials(roots), options)


def bearer(key: str | None) -> list[tuple[str, str]]:
    """The header that carries a key. Raises ValueError for one that cannot travel in it."""
    if key and not calls.is_key(key.strip()):
        raise ValueError("an API key is printable ASCII characters, with no space")
    return [(calls.KEY_HEADER, f"Bearer {key.strip()}")] if key else []
