"""Errors that a user can act on. A message is one sentence or two, and never names a patient or a file."""


class NeuroradError(Exception):
    """Base of every error that is shown without a traceback."""


class InputError(NeuroradError, ValueError):
    """The caller sent something that cannot be used."""


class LimitError(InputError):
    """The input is past a limit in `neurorad.core.limits`."""


class UnknownModelError(InputError):
    """No bundle has that name or digest."""


class BundleError(InputError):
    """A bundle is incomplete, altered or of a later format."""


class UnknownJobError(InputError):
    """No job that the caller may see has that id."""

    def __init__(self, sentence: str = "There is no such job; it may have expired or been deleted.") -> None:
        super().__init__(sentence)


class ConflictError(InputError):
    """The request rests on something that has since changed."""


class UnavailableError(NeuroradError):
    """A service or a device cannot be used now."""


class BusyError(UnavailableError):
    """A service has all the work that it accepts; the same request may be sent again shortly."""


class DeadlineError(UnavailableError):
    """The answer did not come in the time allowed."""


class AbandonedError(NeuroradError):
    """The caller left before the answer."""


class TokenError(NeuroradError):
    """The API token is missing or is not one of the server's."""


class ScopeError(NeuroradError):
    """The caller is known, but may not do this."""


class InternalError(NeuroradError):
    """A service failed in a way that is not the caller's doing; its log says where."""
