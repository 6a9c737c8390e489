"""What both ends agree on besides the messages: metadata, names and addresses."""

import ipaddress
import re

SERVICE = "leakgauge.v1.PredictionService"
ENDPOINTS = ("score", "label", "gradient")

KEY_HEADER = "authorization"
CLIENT_HEADER = "x-leakgauge-client"
RUN_HEADER = "x-leakgauge-run"
MODEL_HEADER = "x-leakgauge-model"
STATUS_TRAILER = "grpc-status-details-bin"
PUSHBACK_TRAILER = "grpc-retry-pushback-ms"

NAME_RULE = "1 to 64 letters, digits or . _ @ -, starting with a letter or digit"
ADDRESS_RULE = "HOST:PORT, such as 127.0.0.1:50051"


def is_name(text: str) -> bool:
    """Whether `text` may name a client or a run."""
    return re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._@-]{0,63}", text) is not None


def is_key(text: str) -> bool:
    """Whether `text` can travel in a header."""
    return re.fullmatch(r"[!-~]{1,512}", text) is not None


def split_address(address: str) -> tuple[str, int]:
    match = re.fullmatch(r"(?:\[([0-9a-fA-F:.]+)\]|([\w.-]+)):([0-9]{1,5})", address)
    if match is None or int(match[3]) > 65535:
        raise ValueError(f"an address is {ADDRESS_RULE}")
    return match[1] or match[2], int(match[3])


def with_port(address: str, port: int) -> str:
    return f"{address.rpartition(':')[0]}:{port}"


def is_loopback(address: str) -> bool:
    host, _ = split_address(address)
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def is_endpoint(text: str) -> bool:
    """Whether `text` is HOST:PORT or HOST:PORT/NAME, and not a file or a function."""
    return re.fullmatch(r"(\[[0-9a-fA-F:.]+\]|[\w.-]+):[0-9]+(/.*)?", text) is not None
