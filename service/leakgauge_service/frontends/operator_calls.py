"""An operator's calls to a running service: list its blocks, and lift one."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import grpc

from leakgauge_models.common import LeakgaugeError, printable
from leakgauge_models.common.errors import abridged
from leakgauge_models.common.token_files import find_token
from leakgauge_proto import calls
from leakgauge_proto import prediction_pb2 as wire
from leakgauge_proto.channels import bearer, open_channel
from leakgauge_proto.prediction_pb2_grpc import PredictionServiceStub

_DEADLINE_SECONDS = 20


@dataclass(frozen=True)
class Operator:
    """Makes an operator's calls to the service at `target`, and words the answers."""

    target: str
    operator_key: str | None = field(repr=False)
    tls: bool
    ca_certificate: Path | None

    def blocks(self) -> str:
        reply = self._call("Blocks", wire.BlocksRequest())
        if not reply.is_dry_run:
            return _lines(reply.blocks) or "No client is blocked."
        heading = "This is a dry run, so no client is blocked."
        if not reply.dry_run_blocks:
            return f"{heading} None would have been."
        return f"{heading} These would have been:\n{_lines(reply.dry_run_blocks)}"

    def lift(self, client: str) -> str:
        if not (
            calls.is_name(client) and self._call("Lift", wire.LiftRequest(client=client)).lifted
        ):
            raise LeakgaugeError(f"{client!r} is not blocked. See `leakgauge-service blocks`.")
        return f"The block on {client} is lifted."

    def _call(self, name: str, request: Any) -> Any:
        try:
            key = self.operator_key or find_token(self.target)
            headers = [(calls.CLIENT_HEADER, "operator"), *bearer(key)]
            with open_channel(self.target, self.tls, self.ca_certificate) as channel:
                method = getattr(PredictionServiceStub(channel), name)
                return method(request, _DEADLINE_SECONDS, headers)
        except ValueError as error:
            raise LeakgaugeError(f"Check --target and --operator-key: {error}.") from None
        except grpc.RpcError as error:
            raise LeakgaugeError(
                f"{self.target} gave {error.code().name}: {abridged(error.details() or '', 200)}. "
                "Check --target, --operator-key and --tls."
            ) from None


def _lines(blocks: Iterable[wire.Block]) -> str:
    return "\n".join(
        printable(
            f"{datetime.fromtimestamp(block.time, UTC).isoformat(timespec='seconds')}  "
            f"{block.rule:16}  {block.client}"
        )
        for block in blocks
    )
