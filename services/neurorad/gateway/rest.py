"""The REST routes and their OpenAPI description. `guard.py` stands in front of them."""

import asyncio
import json
from collections.abc import Coroutine
from typing import Any, NoReturn

from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from neurorad.core.errors import AbandonedError, InputError
from neurorad.core.layout import SliceOrder
from neurorad.core.result import NOTICE, AnyResult
from neurorad.gateway.access.http import Submitter, add_session_routes
from neurorad.gateway.core import Gateway
from neurorad.gateway.form import read_form
from neurorad.gateway.jobs.routes import add_job_routes
from neurorad.gateway.jobs.runtime import Jobs
from neurorad.gateway.pacs.stow import add_stow_route
from neurorad.gateway.review.page import page
from neurorad.gateway.schema import (
    PROBLEM_JSON,
    ModelList,
    NetworkPrediction,
    Prediction,
    Problem,
    prediction_json,
)

_FILES: dict[str, Any] = {"type": "array", "items": {"type": "string", "format": "binary"}}
_FORM = {
    "type": "object",
    "description": "Send `flair`, or any of `t1`, `bold`, `alff` and `reho`.",
    "additionalProperties": False,
    "properties": {
        "flair": {
            **_FILES,
            "description": "A NIfTI or NRRD file; or a DICOM series or study, or pictures of slices, as one "
            "zip or as repeated parts. Pictures are ordered by the numbers in their file names.",
        },
        "mask": {**_FILES, "description": "A lesion mask of that FLAIR, which replaces segmentation."},
        "t1": {**_FILES, "description": "A T1-weighted scan, as NIfTI or DICOM."},
        "bold": {**_FILES, "description": "A resting-state BOLD run, as NIfTI or DICOM."},
        "bold_json": {**_FILES["items"], "description": "That run's BIDS sidecar."},
        "confounds": {**_FILES["items"], "description": "fMRIPrep's table, for a run in MNI space."},
        "alff": {**_FILES, "description": "A finished ALFF map in MNI space."},
        "reho": {**_FILES, "description": "A finished ReHo map in MNI space."},
        "spacing": {
            "type": "string",
            "description": "For pictures: pixel width, pixel height and slice distance in mm.",
            "examples": ["0.9x0.9x6"],
        },
        "slice_order": {"type": "string", "enum": list(SliceOrder), "description": "For pictures."},
        "model": {"type": "string", "description": "A name from /v1/models; the default model if absent."},
        "clinical": {
            "type": "string",
            "contentMediaType": "application/json",
            "description": "A JSON object of numbers in the model's units, text with a unit, or null.",
            "examples": ['{"age": 54}'],
        },
    },
}


def rest_app(gateway: Gateway, jobs: Jobs) -> FastAPI:
    app = FastAPI(
        title="neurorad",
        version="1",
        description=f"Brain MRI to lesion mask, radiomic features and an explained risk. {NOTICE}",
        docs_url=None,  # both pages load their scripts from a CDN
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        exception_handlers={Exception: _leave_to_guard, RequestValidationError: _leave_to_guard},
        dependencies=[Depends(_described_token)],
        responses={
            "default": {
                "description": "An error",
                "content": {PROBLEM_JSON: {"schema": Problem.model_json_schema()}},
            }
        },
    )

    @app.post(
        "/v1/predict",
        operation_id="predict",
        response_model=Prediction | NetworkPrediction,
        openapi_extra={
            "requestBody": {"required": True, "content": {"multipart/form-data": {"schema": _FORM}}}
        },
    )
    async def predict(request: Request, caller: Submitter) -> Response:
        """Run one study through the four stages."""
        async with gateway.admit() as admitted:
            form = await read_form(request, admitted.spool)
            result = await _unless_abandoned(request, gateway.predict(admitted, form.model, form.clinical))
            answer = await asyncio.to_thread(prediction_json, result)
        return Response(json.dumps(answer, allow_nan=False), media_type="application/json")

    @app.get("/v1/models", operation_id="models")
    async def models() -> ModelList:
        """List the models that can be named."""
        return ModelList(models=await gateway.models())

    @app.get("/metrics", include_in_schema=False)
    def metrics() -> Response:
        return Response(generate_latest(gateway.metrics.registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    add_job_routes(app, jobs, _FORM)
    add_stow_route(app, jobs)
    add_session_routes(app, gateway)
    app.get("/", name="review", include_in_schema=False)(lambda: page())
    return app


# Only describes the token in OpenAPI; the guard has checked it by then.
_described_token = HTTPBearer(auto_error=False, description="Needed if the server has API tokens.")


async def _leave_to_guard(request: Request, error: Exception) -> NoReturn:
    if isinstance(error, RequestValidationError):  # FastAPI's own answer would quote the value
        problem = error.errors()[0]
        raise InputError(f"`{problem['loc'][-1]}` cannot be used ({problem['msg']}).")
    raise error


async def _unless_abandoned(request: Request, work: Coroutine[Any, Any, AnyResult]) -> AnyResult:
    """Await `work`, and cancel it if the caller hangs up: after the body, the only event left."""
    working, leaving = asyncio.ensure_future(work), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([working, leaving], return_when=asyncio.FIRST_COMPLETED)
        if not working.done():
            raise AbandonedError("The caller left before the answer.")
        return working.result()
    finally:
        working.cancel()
        leaving.cancel()
        # The work must be over before its spool is removed and its bytes are given back.
        await asyncio.gather(working, leaving, return_exceptions=True)
