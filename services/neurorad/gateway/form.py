"""Reading the multipart body of a prediction as it arrives.

Starlette's own parser holds every file open, with up to 1 MiB of each in memory, which a DICOM series of
thousands of files would turn into gigabytes.
"""

import asyncio
import json
from typing import NamedTuple

from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header
from starlette.requests import ClientDisconnect, Request

from neurorad.core.errors import AbandonedError, InputError, LimitError
from neurorad.core.inputs import ROLES
from neurorad.core.layout import LAYOUT_FIELDS
from neurorad.core.limits import MAX_FIELD_BYTES
from neurorad.core.study import Clinical
from neurorad.gateway.core import without_repeats
from neurorad.rpc.files import Spool

_TEXT_FIELDS = ("model", "clinical", *LAYOUT_FIELDS)
_MAX_NAME_BYTES = 512
_MALFORMED = "The multipart body is cut off or malformed; send it again."


class Form(NamedTuple):
    model: str  # empty for the default
    clinical: Clinical


async def read_form(request: Request, spool: Spool) -> Form:
    """Write the file parts to `spool`, and return the rest."""
    kind, options = parse_options_header(request.headers.get("content-type"))
    if kind.lower() != b"multipart/form-data" or not options.get(b"boundary"):
        raise InputError("The body is not multipart/form-data; send the scan as a file part named `flair`.")
    spool.expect(int(request.headers.get("content-length", 0)))

    received = 0
    try:
        parts = _Parts(options[b"boundary"], spool)
        async for data in request.stream():
            received += len(data)
            spool.check_size(received)  # a chunked body declares no length
            parts.parser.write(data)
    except FormParserError:
        raise InputError(_MALFORMED) from None
    except ClientDisconnect:
        raise AbandonedError("The caller left during the upload.") from None
    if not parts.complete:  # a series that lost its last files could still look whole
        raise InputError(_MALFORMED)
    for name in LAYOUT_FIELDS:
        spool.describe(name, parts.text(name))
    await asyncio.to_thread(spool.arrange)
    return Form(parts.text("model").strip(), read_clinical(parts.text("clinical")))


class _Parts:
    """Sends each part's bytes to the spool or to a text field."""

    def __init__(self, boundary: bytes, spool: Spool) -> None:
        self.complete = False
        self._spool = spool
        self._fields: dict[str, bytearray] = {}
        self._header_name, self._header_value = bytearray(), bytearray()
        self._name = self._file_name = ""
        self.parser = MultipartParser(
            boundary,
            {
                "on_header_field": lambda data, start, end: self._header_name.extend(data[start:end]),
                "on_header_value": lambda data, start, end: self._header_value.extend(data[start:end]),
                "on_header_end": self._end_header,
                "on_headers_finished": self._start_part,
                "on_part_data": self._add_data,
                "on_part_end": self._end_part,
                "on_end": self._end_body,
            },
        )

    def text(self, name: str) -> str:
        return self._fields.get(name, b"").decode(errors="replace")

    def _end_header(self) -> None:
        if self._header_name.lower() == b"content-disposition":
            _, options = parse_options_header(bytes(self._header_value))
            self._name = options.get(b"name", b"").decode(errors="replace")
            self._file_name = options.get(b"filename", b"")[-_MAX_NAME_BYTES:].decode(errors="replace")
        self._header_name.clear()
        self._header_value.clear()

    def _start_part(self) -> None:
        if self._name in ROLES:
            self._spool.start(self._name, self._file_name)
        elif self._name not in _TEXT_FIELDS:
            # Ignoring a misspelt `mask` would answer with a predicted one.
            names = ", ".join((*ROLES, *_TEXT_FIELDS))
            raise InputError(f"The request has a part that is not one of {names}; rename or remove it.")
        elif self._name in self._fields:
            raise InputError(f"The request has `{self._name}` twice; send it once.")
        else:
            self._fields[self._name] = bytearray()

    def _add_data(self, data: bytes, start: int, end: int) -> None:
        if self._name in ROLES:
            self._spool.write(self._name, data[start:end])
        elif len(self._fields[self._name]) + end - start > MAX_FIELD_BYTES:
            raise LimitError(f"`{self._name}` is longer than the limit of {MAX_FIELD_BYTES:,} bytes.")
        else:
            self._fields[self._name] += data[start:end]

    def _end_part(self) -> None:
        self._name = self._file_name = ""

    def _end_body(self) -> None:
        self.complete = True


def read_clinical(text: str) -> Clinical:
    try:
        values = json.loads(text.strip() or "{}", object_pairs_hook=without_repeats)
    except InputError:
        raise
    except (ValueError, RecursionError):
        values = None
    if not isinstance(values, dict):
        raise InputError('`clinical` is not a JSON object; send one such as {"age": 54}.')
    return values
