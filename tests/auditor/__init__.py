import pytest

# Here, because other folders import it before this one's conftest is read.
pytest.register_assert_rewrite("tests.auditor.streams")
