"""The DICOM port: C-ECHO and C-STORE from the senders that are allowed."""

import logging
import socket
from collections import Counter
from contextlib import suppress
from ipaddress import IPv6Address, ip_address, ip_network
from socketserver import BaseServer
from threading import Thread
from time import monotonic, sleep
from typing import TYPE_CHECKING, Any, cast
from weakref import WeakKeyDictionary

from pydicom.dataset import Dataset
from pynetdicom import _config, evt
from pynetdicom.association import Association
from pynetdicom.dimse_primitives import C_STORE
from pynetdicom.events import Event, EventHandlerType
from pynetdicom.pdu_primitives import A_ASSOCIATE
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]
from pynetdicom.transport import RequestHandler, ThreadedAssociationServer

from neurorad.core.errors import InputError, NeuroradError
from neurorad.gateway.access.caller import Caller
from neurorad.gateway.pacs import network
from neurorad.gateway.pacs.tls import server_context
from neurorad.rpc.network import is_loopback, listen
from neurorad.rpc.status import describe
from neurorad.settings import Settings

if TYPE_CHECKING:
    from neurorad.gateway.jobs.runtime import Jobs

MAX_ASSOCIATIONS = 32
_FIRST_BYTE_S = 10
_TIMEOUT_S = 30
log = logging.getLogger(__name__)


class Listener:
    def __init__(self, settings: Settings, jobs: "Jobs") -> None:
        host, self._jobs = settings.dicom_host or settings.host, jobs
        if not (settings.dicom_allow or is_loopback(host)):
            raise InputError(f"The DICOM port listens on {host} only with allowed senders; set dicom_allow.")
        entries = (entry.rpartition("@") for entry in settings.dicom_allow or ("*@127.0.0.0/8", "*@::1"))
        self._allowed = [(title, ip_network(where, strict=False)) for title, _, where in entries]
        cert, key, ca = settings.dicom_cert, settings.dicom_key, settings.dicom_ca
        self._tls = server_context(cert, key, ca) if cert else None
        self._tallies: WeakKeyDictionary[Association, Counter[str]] = WeakKeyDictionary()

        # Every storage class is taken, or a router that forwards whole studies would retry for ever.
        _config.UNRESTRICTED_STORAGE_SERVICE = True
        entity = network.application(settings.ae_title, _TIMEOUT_S)
        entity.add_supported_context(Verification)
        entity.require_called_aet, entity.maximum_associations = True, MAX_ASSOCIATIONS
        handlers: list[EventHandlerType] = [
            (evt.EVT_REQUESTED, self._vet),
            (evt.EVT_C_STORE, self._store),
            (evt.EVT_CONN_CLOSE, self._account),
        ]
        listen(host, settings.dicom_port or 0).close()  # for its sentence
        self._server = entity.make_server(
            (host, settings.dicom_port or 0),
            evt_handlers=[*network.HANDLERS, *handlers],
            server_class=_Server,
            request_handler=self._greet,
        )
        self.port: int = self._server.server_address[1]

    def start(self) -> None:
        Thread(target=self._server.serve_forever, args=(0.2,), daemon=True).start()

    def stop(self, deadline: float) -> None:
        """Close the port, and let senders finish. One that is cut off sends again what was not answered."""
        BaseServer.shutdown(self._server)
        self._server.server_close()
        while self._server.active_associations and monotonic() < deadline:
            sleep(0.05)

    def _greet(self, connection: socket.socket, address: Any, server: "_Server") -> None:
        """Make an association only of a connection that is allowed and has begun to speak.

        pynetdicom would count a silent one against its limit, and shake hands in the thread that accepts.
        """
        with suppress(OSError):
            if self._titles(address[0]):
                connection.settimeout(_FIRST_BYTE_S)
                if connection.recv(1, socket.MSG_PEEK):
                    if self._tls:
                        connection = self._tls.wrap_socket(connection, server_side=True)
                    connection.settimeout(_TIMEOUT_S)
                    RequestHandler(connection, address, server)
                    return
            else:
                log.warning("a DICOM connection from %s was refused; see dicom_allow", address[0])
        connection.close()

    def _titles(self, host: str) -> set[str]:
        address = ip_address(host)
        if isinstance(address, IPv6Address):
            address = address.ipv4_mapped or address
        return {title for title, where in self._allowed if address in where}

    def _vet(self, event: Event) -> None:
        request, sender = cast(A_ASSOCIATE, event.assoc.requestor.primitive), _sender(event)
        if self._titles(sender.address).isdisjoint(("*", request.calling_ae_title)):
            log.warning("an AE title at %s was refused; see dicom_allow", sender.address)
            self._jobs.note(sender, "refused", "AE title not allowed")
            event.assoc.acse.send_reject(0x01, 0x01, 0x03)  # for good, by the user: calling title unknown
            event.assoc.kill()
            return
        for context in request.presentation_context_definition_list:  # the first syntax of each is accepted
            if readable := [one for one in network.READABLE if one in context.transfer_syntax]:
                context.transfer_syntax = [readable[0]]

    def _store(self, event: Event) -> Dataset:
        answer, originator = Dataset(), cast(C_STORE, event.request).MoveOriginatorApplicationEntityTitle
        moved = (originator or "").strip() == event.assoc.ae.ae_title
        try:
            received = self._jobs.receive(event.dataset_path, _sender(event), "dimse", moved)
        except Exception as error:
            if not isinstance(error, NeuroradError):
                log.exception("unexpected failure")
            invalid = isinstance(error, InputError)
            answer.Status = network.CANNOT_UNDERSTAND if invalid else network.OUT_OF_RESOURCES
            answer.ErrorComment = describe(error)[1][:64]
            outcome = "refused"
        else:
            answer.Status, outcome = network.SUCCESS, "kept" if received.kept else "dropped"
        self._tallies.setdefault(event.assoc, Counter())[outcome] += 1
        return answer

    def _account(self, event: Event) -> None:
        if tally := self._tallies.pop(event.assoc, None):
            detail = ", ".join(f"{count} {outcome}" for outcome, count in sorted(tally.items()))
            log.log(logging.WARNING if tally["refused"] else logging.INFO, "DICOM objects: %s", detail)
            self._jobs.note(_sender(event), "stored", detail)


class _Server(ThreadedAssociationServer):
    daemon_threads = True
    request_queue_size = 128

    def service_actions(self) -> None:
        """pynetdicom collects garbage here after every 60 connections, which stalls all threads."""

    def handle_error(self, request: object, client_address: object) -> None:
        log.exception("unexpected failure")


def _sender(event: Event) -> Caller:
    requestor = event.assoc.requestor
    return Caller(f"dicom:{cast(A_ASSOCIATE, requestor.primitive).calling_ae_title}", requestor.address)
