"""What OpenAI's dialects share."""

from lastword.drill.dialects.base import DrillDialect, Json, requests_left

ERRORS = {
    429: ("rate_limit_error", "rate_limit_exceeded"),
    500: ("server_error", "server_error"),
    503: ("service_unavailable_error", "server_is_overloaded"),
}


class DrillOpenAI(DrillDialect):
    @staticmethod
    def headers(request_id: str, status: int) -> dict[str, str]:
        return {
            "x-request-id": request_id,
            "x-ratelimit-limit-requests": "10000",
            "x-ratelimit-remaining-requests": requests_left(status),
            "x-ratelimit-reset-requests": "1s",
        }

    @staticmethod
    def error(status: int, message: str) -> Json:
        kind, code = ERRORS.get(status, ("invalid_request_error", None))
        return {"error": {"message": message, "type": kind, "param": None, "code": code}}
