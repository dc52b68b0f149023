"""The servers' logs, and the id that follows one request through all five."""

import json
import logging
import re
import traceback
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any
from uuid import uuid4

REQUEST_ID_KEY = "x-request-id"  # an HTTP header, and gRPC metadata
request_id: ContextVar[str] = ContextVar("request_id", default="")
_UUID = re.compile(r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}", re.IGNORECASE)


def begin_request(offered_id: object = None) -> str:
    """Set the id of the current task's request, and return it.

    A caller's own id is kept if it is a UUID, as those of proxies are. Other text might name a patient.
    """
    request_id.set(offered_id if isinstance(offered_id, str) and _UUID.fullmatch(offered_id) else uuid4().hex)
    return request_id.get()


def configure_logging(service: str, level: str, log_format: str = "text") -> None:
    """Log to standard error, without the text of libraries and exceptions, which may quote a file."""
    handler = logging.StreamHandler()
    handler.setFormatter((_Json if log_format == "json" else _Text)(service))
    logging.basicConfig(level=logging.ERROR, handlers=[handler], force=True)
    logging.getLogger("neurorad").setLevel(level.upper())
    logging.captureWarnings(True)


class _Text(logging.Formatter):
    def __init__(self, service: str) -> None:
        super().__init__()
        self._service = service

    def format(self, record: logging.LogRecord) -> str:
        request = f" [{request_id.get()}]" if request_id.get() else ""
        line = f"{self.formatTime(record)} {record.levelname} {self._service}{request}: {_message(record)}"
        return f"{line}\n{_stack(record.exc_info)}" if record.exc_info else line


class _Json(_Text):
    """One object a line. A record's `fields`, given through `extra`, become keys."""

    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "service": self._service,
            "request_id": request_id.get(),
            "message": _message(record),
            **(getattr(record, "fields", {}) if _is_ours(record) else {}),
            "stack": _stack(record.exc_info) if record.exc_info else "",
        }
        return json.dumps({key: value for key, value in entry.items() if value != ""})


def _is_ours(record: logging.LogRecord) -> bool:
    return record.name.partition(".")[0] == "neurorad"


def _message(record: logging.LogRecord) -> str:
    if _is_ours(record):
        return record.getMessage()
    return f"{record.name} logged at {record.filename}:{record.lineno}"


def _stack(info: Any) -> str:
    kind, _, frames = info
    return "".join(traceback.format_tb(frames)) + getattr(kind, "__name__", "")
