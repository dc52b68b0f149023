"""What every gRPC caller needs: channel options, and a failed call turned back into our error."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import cast

import grpc

from neurorad.rpc import status

SERVICE_CONFIG: dict[str, object] = {"loadBalancingConfig": [{"round_robin": {}}]}
CHANNEL_OPTIONS = (
    # Use every address behind a name, and notice soon when a service is back or has grown.
    ("grpc.service_config", json.dumps(SERVICE_CONFIG)),
    ("grpc.service_config_disable_resolution", 1),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.dns_min_time_between_resolutions_ms", 1000),
    # A site's http_proxy leads out of the site, where scans must not go.
    ("grpc.enable_http_proxy", 0),
)


@contextmanager
def restoring_errors(peer: str) -> Iterator[None]:
    """Raise the error that `peer` reported, or say that it was not reached."""
    try:
        yield
    except grpc.RpcError as error:
        trailers = cast(Iterable[tuple[str, str]], error.trailing_metadata() or ())
        for key, value in trailers:
            if key == status.CODE_KEY:
                raise status.restore(value, error.details() or "") from None
        if error.code() is grpc.StatusCode.DEADLINE_EXCEEDED:
            raise status.timed_out(peer) from None
        raise status.unreachable(peer, f"gRPC status {error.code().name}") from error
