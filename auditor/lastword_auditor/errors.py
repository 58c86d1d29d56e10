"""The two exceptions. A provider's fault raises neither by itself: it is data, in the report."""

from typing import Literal

from lastword_auditor.report import Report


class AuditorError(ValueError):
    """The auditor was misused. The call had no effect on it."""

    def __init__(self, code: Literal["invalid_options", "already_finished"], message: str) -> None:
        super().__init__(code, message)
        self.code = code

    def __str__(self) -> str:
        return str(self.args[1])


class BrokenStreamError(Exception):
    """`ensure_whole` reached the end of a stream that was not a whole answer."""

    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.report = report

    def __str__(self) -> str:
        report = self.report
        codes = (found.code for found in report.diagnostics if found.severity == "error")
        reason = report.error_type or next(codes, None) or report.stop_reason
        return f"the reply was not whole: {report.outcome}" + (f" ({reason})" if reason else "")
