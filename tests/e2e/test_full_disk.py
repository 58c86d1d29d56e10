"""The relay outlives a full disk, and retention works on one that is nearly full."""

import pytest

from tests.support import isolation

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    "case",
    [
        "workers_count_on_while_tmpdir_is_full",
        "it_starts_with_all_its_files_on_a_full_disk",
        "every_store_says_so_and_recovers",
        "old_sessions_go",
        "old_records_go",
        "old_captures_go",
    ],
)
def test_on_a_small_disk(case):
    isolation.run("tests.e2e.full_disk", case, timeout=180)
