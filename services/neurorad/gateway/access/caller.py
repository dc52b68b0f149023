"""A person or a system, as the audit trail names it."""

from dataclasses import dataclass
from enum import StrEnum
from hashlib import sha256

from neurorad.core.errors import ScopeError


class Scope(StrEnum):
    SUBMIT = "submit"  # send studies, and follow one's own jobs
    READ = "read"  # see every job and download its results
    REVIEW = "review"  # read, and enter values, replace a mask, release and retry
    ADMIN = "admin"  # everything, with deleting and the audit trail


_GRANTS = {Scope.REVIEW: {Scope.READ}, Scope.ADMIN: set(Scope)}


@dataclass(frozen=True)
class Caller:
    name: str  # a token's name, or "dicom:" and an AE title
    address: str = ""
    scopes: tuple[Scope, ...] = ()

    def may(self, scope: Scope) -> bool:
        return any(scope is own or scope in _GRANTS.get(own, ()) for own in self.scopes)

    def require(self, *any_of: Scope) -> None:
        if not any(map(self.may, any_of)):
            raise ScopeError(f"This needs a token with the scope {' or '.join(any_of)}; ask for one.")


SYSTEM = Caller("system:neurorad")  # a token's name cannot hold a colon


def hashed(secret: str) -> str:
    """Tokens and session keys are long and random, so a fast hash protects them."""
    return sha256(secret.encode(errors="replace")).hexdigest()
