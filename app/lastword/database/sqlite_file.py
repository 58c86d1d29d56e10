"""An SQLite file, which someone may delete or replace while it is in use."""

import os
import sqlite3
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

CHECKPOINT_SECONDS = 0.2  # for readers
KEPT_LOG_BYTES = 4 << 20  # what the write-ahead log shrinks to, after a large write


class SqliteFile:
    def __init__(self, path: str, durable: bool, patience: float) -> None:
        self._path = Path(path).resolve()
        self._log, self._index = Path(f"{self._path}-wal"), Path(f"{self._path}-shm")
        self._durable = durable
        self._patience = patience
        self._known: int | None = None
        self._known_log: int | None = None

    def has_changed(self) -> bool:
        """Open connections would go on writing to a file that has no name."""
        return _inode(self._path) != self._known

    def adopt(self) -> None:
        """Takes the file that is there, or makes one. Close earlier connections only afterwards."""
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with _locked(self._path.parent):
            is_replaced = self._known_log and self.has_changed()
            if not self._path.exists() or (is_replaced and _inode(self._log) == self._known_log):
                for left_over in (self._log, self._index):  # SQLite would apply it to the new file
                    left_over.unlink(missing_ok=True)
            with suppress(FileExistsError):  # conversations are not for the machine's other users
                os.close(os.open(self._path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
            self._known, self._known_log = _inode(self._path), None

    def note_log(self) -> None:
        """Once a transaction has opened it."""
        self._known_log = _inode(self._log)

    def connect(self) -> sqlite3.Connection:
        connection = self._open(self._patience)
        try:
            self._use_write_ahead_log(connection)
            connection.execute(f"PRAGMA synchronous = {'FULL' if self._durable else 'NORMAL'}")
            connection.execute(f"PRAGMA journal_size_limit = {KEPT_LOG_BYTES}")
            connection.execute("PRAGMA foreign_keys = ON")
            connection.execute("PRAGMA secure_delete = ON")  # or deleted text stays in free pages
        except sqlite3.Error:
            connection.close()
            raise
        return connection

    def checkpoint(self, mode: str) -> bool:
        """False if the log was in use. It may hold up writers, so it has little patience."""
        with suppress(sqlite3.Error, OSError):
            if not self.has_changed():
                with closing(self._open(CHECKPOINT_SECONDS)) as own:
                    return not own.execute(f"PRAGMA wal_checkpoint({mode})").fetchone()[0]
        return False

    def _open(self, patience: float) -> sqlite3.Connection:
        existing = f"{self._path.as_uri()}?mode=rw"  # one that SQLite made would be readable by all
        return sqlite3.connect(
            existing, patience, isolation_level=None, check_same_thread=False, uri=True
        )

    def _use_write_ahead_log(self, connection: sqlite3.Connection) -> None:
        """This one statement does not wait for a lock, which processes that start together hold."""
        deadline = time.monotonic() + self._patience
        while True:
            try:
                connection.execute("PRAGMA journal_mode = WAL")
                return
            except sqlite3.OperationalError as error:
                if "locked" not in str(error) or time.monotonic() > deadline:
                    raise
                time.sleep(0.02)


def _inode(path: Path) -> int | None:
    try:
        return path.stat().st_ino
    except FileNotFoundError:
        return None


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Or one worker could delete the log that another has just begun. It waits a second at most."""
    if sys.platform == "win32":  # where an open file can't be deleted
        yield
        return
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        for _ in range(100):
            with suppress(OSError):
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            time.sleep(0.01)
        yield
    finally:
        os.close(descriptor)
