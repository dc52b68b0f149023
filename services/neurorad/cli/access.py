"""`neurorad token` and `neurorad audit`, which work on the job store itself and need no running server."""

import sys
from datetime import datetime
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from neurorad.cli.serve import Config, DataDir
from neurorad.core.errors import InputError
from neurorad.gateway.access.caller import Caller, Scope

if TYPE_CHECKING:
    from neurorad.gateway.jobs.store import JobStore

Name = Annotated[str, Argument(help="Who holds it, as the audit trail will name them.", show_default=False)]


def token_commands() -> Typer:
    commands = Typer(name="token", help="Add, list and revoke named API tokens.", no_args_is_help=True)
    for name, command in (("add", _add), ("list", _list), ("revoke", _revoke)):
        commands.command(name)(command)
    return commands


def _add(
    name: Name,
    scope: Annotated[list[Scope], Option(help="What it may do. Repeatable.", show_default=False)],
    data_dir: DataDir = None,
    config: Config = None,
) -> None:
    """Print a new token, once. From the first one on, the server refuses callers that have none."""
    print(_store(data_dir, config, create=True).credentials.add_token(name, scope, _operator()))


def _list(data_dir: DataDir = None, config: Config = None) -> None:
    """Show each token's name and scopes."""
    from neurorad.cli.output import print_fields

    rows = []
    for token in _store(data_dir, config).credentials.tokens():
        state, at = ("revoked", token.revoked_at) if token.revoked_at else ("added", token.created_at)
        rows.append((token.name, f"{', '.join(token.scopes)}; {state} {datetime.fromtimestamp(at):%Y-%m-%d}"))
    print_fields(rows)


def _revoke(name: Name, data_dir: DataDir = None, config: Config = None) -> None:
    """End a token and its sessions, within a second on every gateway."""
    _store(data_dir, config).credentials.revoke_token(name, _operator())


def audit(
    after: Annotated[int, Option(min=0, max=2**63 - 1, help="Only entries with a higher id.")] = 0,
    data_dir: DataDir = None,
    config: Config = None,
) -> None:
    """Print the audit trail as JSON lines. It holds patient ids."""
    trail = _store(data_dir, config).audit
    trail.record(_operator(), "audit_exported")
    sys.stdout.writelines(trail.export(after))


def _store(data_dir: DataDir, config: Config, create: bool = False) -> "JobStore":
    from neurorad.gateway.jobs.handle import StoreHandle
    from neurorad.settings import Settings

    handle = StoreHandle(Settings.load(config, data_dir=data_dir))
    if not (create or handle.exists()):
        raise InputError("There is no job store here; give the server's --data-dir or --config.")
    return handle.open()


def _operator() -> Caller:
    import os
    from getpass import getuser

    try:
        return Caller(f"shell:{getuser()}")
    except (KeyError, OSError):  # a container's user may have no name
        return Caller(f"shell:{os.getuid()}")
