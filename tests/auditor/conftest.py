import pytest

from tests.auditor.streams import DIALECTS


@pytest.fixture(params=DIALECTS, ids=repr, scope="session")
def dialect(request):
    return request.param


@pytest.fixture(params=["stream", "whole"])
def reply(request, dialect):
    """Builds an answer, streamed or not."""
    return getattr(dialect, request.param)
