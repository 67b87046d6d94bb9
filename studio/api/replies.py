"""Refusals as HTTP replies: a status, and `{"detail": "a sentence"}`."""

import logging

from fastapi.exceptions import RequestValidationError
from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse, Response

from converters.errors import Refusal
from studio.errors import Denied, NoSpace, SignInNeeded, TooMany, Unavailable, explain
from studio.store.database import OUTAGES
from studio.store.files import NO_SPACE

log = logging.getLogger(__name__)

EXPECTED = (Refusal, RequestValidationError, *OUTAGES)


def as_refusal(error: Exception) -> Refusal:
    if isinstance(error, Refusal):
        return error
    if isinstance(error, RequestValidationError):
        return Denied(explain(error.errors()))
    cause = getattr(error, "orig", error)
    if getattr(cause, "sqlite_errorname", None) == "SQLITE_FULL":
        return NoSpace(NO_SPACE)
    log.warning("The database does not answer: %s", cause)
    return Unavailable("The studio's database does not answer. Nothing is lost: try again soon.")


def status_of(refusal: Refusal) -> int:
    return getattr(refusal, "status", 400)


def refuse(_: HTTPConnection, error: Exception) -> Response:
    refusal = as_refusal(error)
    headers = {}
    if isinstance(refusal, TooMany):
        headers["Retry-After"] = str(refusal.retry_after)
    if isinstance(refusal, SignInNeeded):
        headers["WWW-Authenticate"] = "Bearer"
    detail = str(refusal).encode(errors="backslashreplace").decode()
    return JSONResponse({"detail": detail}, status_of(refusal), headers)
