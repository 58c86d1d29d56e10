import pytest

pytest.register_assert_rewrite("tests.auditor.streams")

from tests.auditor.streams import DIALECTS  # noqa: E402


@pytest.fixture(params=DIALECTS, ids=repr, scope="session")
def dialect(request):
    return request.param


@pytest.fixture(params=["stream", "whole"])
def reply(request, dialect):
    """Builds an answer, streamed or not."""
    return getattr(dialect, request.param)
