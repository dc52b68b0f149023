"""The one mapping between error classes, gRPC statuses and HTTP statuses."""

from typing import NamedTuple

from neurorad.core import errors
from neurorad.core.errors import NeuroradError

# Trailing metadata that holds `Failure.code`. It tells our own sentence from the text of a broken transport.
CODE_KEY = "neurorad-error"
RETRY_AFTER_S = 1
WORTH_RETRYING = (429, 503)


class Failure(NamedTuple):
    error: type[NeuroradError]
    code: str  # in problem+json, in trailing metadata, and as the `outcome` label of metrics
    grpc: str  # a name in grpc.StatusCode; the REST client does not import grpc
    http: int


FAILURES = (
    Failure(errors.InputError, "invalid_input", "INVALID_ARGUMENT", 400),
    Failure(errors.TokenError, "invalid_token", "UNAUTHENTICATED", 401),
    Failure(errors.ScopeError, "forbidden", "PERMISSION_DENIED", 403),
    Failure(errors.UnknownModelError, "unknown_model", "NOT_FOUND", 404),
    Failure(errors.UnknownJobError, "unknown_job", "NOT_FOUND", 404),
    Failure(errors.ConflictError, "conflict", "ABORTED", 409),
    Failure(errors.LimitError, "over_limit", "OUT_OF_RANGE", 413),
    Failure(errors.BusyError, "busy", "RESOURCE_EXHAUSTED", 429),
    Failure(errors.AbandonedError, "abandoned", "CANCELLED", 499),
    Failure(errors.InternalError, "internal", "INTERNAL", 500),
    Failure(
        errors.BundleError, "broken_bundle", "FAILED_PRECONDITION", 500
    ),  # the server's, not the caller's
    Failure(errors.UnavailableError, "unavailable", "UNAVAILABLE", 503),
    Failure(errors.DeadlineError, "deadline", "DEADLINE_EXCEEDED", 504),
)
_BY_ERROR: dict[type, Failure] = {failure.error: failure for failure in FAILURES}
_BY_CODE = {failure.code: failure for failure in FAILURES}


def describe(error: BaseException) -> tuple[Failure, str]:
    """Return how to report `error`, and its sentence. The text of an unexpected one may name a patient."""
    for kind in type(error).__mro__:
        if kind in _BY_ERROR:
            return _BY_ERROR[kind], str(error)
    return _BY_ERROR[errors.InternalError], "The server failed on this request; its log says where."


def restore(code: str, sentence: str) -> NeuroradError:
    """Return the error that a server reported."""
    return (_BY_CODE[code].error if code in _BY_CODE else NeuroradError)(sentence)


def timed_out(peer: str) -> NeuroradError:
    return errors.DeadlineError(f"The {peer} did not answer in the time allowed; try again or allow longer.")


def unreachable(peer: str, cause: str) -> NeuroradError:
    return errors.UnavailableError(f"The {peer} cannot be reached ({cause}); check that it is running.")
