"""Every error in OpenAI's shape."""

import logging

from elbowroom.diagnostics.report import EngineFailure
from elbowroom.errors import BadModel, BadSchema, BadValue, PromptTooLong, Unsupported, UserError
from elbowroom.planning.plan import DoesNotFit

_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_HEADERS = {
    401: {"www-authenticate": "Bearer"},
    429: {"retry-after": "1"},
    503: {"x-should-retry": "false"},  # or OpenAI's clients would undo what the user just did
}
# Clients send a request again after any 5xx, so what would fail again is a 400.
_USER_ERRORS: tuple[tuple[type[UserError], int, str, str | None], ...] = (
    (PromptTooLong, 400, "context_length_exceeded", "messages"),
    (BadSchema, 400, "invalid_json_schema", "response_format"),
    (BadValue, 400, "invalid_value", None),
    (DoesNotFit, 400, "model_does_not_fit", "model"),
    (BadModel, 400, "model_unusable", "model"),
    (Unsupported, 400, "model_unusable", "model"),
    (EngineFailure, 500, "engine_failed", None),
    (UserError, 500, "server_error", None),
)


class ApiError(Exception):
    def __init__(self, status: int, message: str, code: str, param: str | None = None) -> None:
        super().__init__(message)
        self.status, self.message, self.code, self.param = status, message, code, param

    def body(self) -> dict[str, object]:
        kind = "server_error" if self.status >= 500 else "invalid_request_error"
        return {
            "error": {
                "message": self.message,
                "type": _TYPES.get(self.status, kind),
                "param": self.param,
                "code": self.code,
            }
        }

    def headers(self) -> dict[str, str]:
        return _HEADERS.get(self.status, {})


def not_offered(what: str, param: str | None) -> ApiError:
    return ApiError(400, f"Elbowroom does not support {what} yet.", "unsupported_parameter", param)


def api_error(error: Exception) -> ApiError:
    if isinstance(error, ApiError):
        return error
    for kind, status, code, param in _USER_ERRORS:
        if isinstance(error, kind):
            return ApiError(status, str(error), code, param)
    name = type(error).__name__  # its message might quote the request
    logging.getLogger(__name__).error("A request met %s", name)
    return ApiError(500, f"Elbowroom met an error of its own ({name}).", "server_error")
