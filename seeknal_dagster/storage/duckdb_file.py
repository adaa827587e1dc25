"""Share one DuckDB file among processes, although DuckDB admits only one at a time.

The file stays attached between consecutive calls, because attaching reads its whole catalog. It is
detached after an idle timeout, or as soon as another process is waiting.
"""

import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from seeknal_dagster.common.atomic_files import replace_atomically
from seeknal_dagster.common.errors import StorageError
from seeknal_dagster.common.locks import hold_lock, try_acquire_lock
from seeknal_dagster.sql.text import format_literal

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

FOREIGN_LOCK_TIMEOUT_SECONDS = 10.0
_IDLE_TIMEOUT_SECONDS = 0.1


class DatabaseFile:
    """A DuckDB file that is attached on demand, under an inter-process lock."""

    def __init__(
        self,
        path: Path,
        open_session: Callable[[], "DuckDBPyConnection"],
        on_detach: Callable[[], None],
    ) -> None:
        self._path = path
        self._queue_lock_path = path.with_suffix(".waiting")
        self._open_session, self._on_detach = open_session, on_detach
        self._session: DuckDBPyConnection | None = None
        self._thread_lock = threading.RLock()
        self._file_locks: ExitStack | None = None
        self._is_writable = False
        self._depth = 0
        self._last_use_time = 0.0

    @contextmanager
    def attach_database(self, is_write: bool = False) -> Iterator["DuckDBPyConnection"]:
        """Yield a session that uses the file, creating it if necessary. Calls may be nested.

        Raises:
            StorageError: The file is corrupt, or another program holds DuckDB's own lock on it.
        """
        with self._thread_lock:
            if is_write and not self._is_writable:
                self._detach_database()
            self._session = database = self._session or self._open_session()
            if self._file_locks is None:
                self._acquire_database(database, is_write)
            self._depth += 1
            has_succeeded = False
            try:
                yield database
                has_succeeded = True
            finally:
                self._depth -= 1
                self._last_use_time = time.monotonic()
                if self._depth == 0 and (not has_succeeded or self._has_waiting_process()):
                    self._detach_database()

    def close(self) -> None:
        """Detach the file, release its lock and close the session."""
        with self._thread_lock:
            self._detach_database()
            if self._session:
                self._session.close()
                self._session = None

    def _acquire_database(self, database: "DuckDBPyConnection", is_write: bool) -> None:
        with ExitStack() as file_locks:
            with hold_lock(self._queue_lock_path):
                file_locks.enter_context(hold_lock(self._path.with_suffix(".lock")))
            if not self._path.exists():
                self._create_database(database)
            self._attach_with_retries(database, is_write)
            self._file_locks, self._is_writable = file_locks.pop_all(), is_write
        threading.Thread(
            target=self._detach_when_idle, args=(self._file_locks,), daemon=True
        ).start()

    def _has_waiting_process(self) -> bool:
        if (queue_lock := try_acquire_lock(self._queue_lock_path)) is None:
            return True
        queue_lock.release()
        return False

    def _detach_when_idle(self, file_locks: ExitStack) -> None:
        while self._file_locks is file_locks:
            time.sleep(_IDLE_TIMEOUT_SECONDS)
            with self._thread_lock:
                if (
                    self._file_locks is file_locks
                    and time.monotonic() - self._last_use_time >= _IDLE_TIMEOUT_SECONDS
                ):
                    self._detach_database()

    def _detach_database(self) -> None:
        if self._file_locks is None or self._session is None:
            return
        import duckdb

        with self._file_locks:
            self._file_locks, self._is_writable = None, False
            self._on_detach()
            try:
                self._session.execute("USE memory; DETACH store")
            except duckdb.Error:
                # A checkpoint failed, as on a full disk. The write-ahead log holds the commits.
                self._session.close()
                self._session = None

    def _create_database(self, database: "DuckDBPyConnection") -> None:
        """Create the file atomically: one with a partly written header can never be opened."""
        with replace_atomically(self._path) as temporary_path:
            location = format_literal(str(temporary_path))
            # Small blocks, because every table takes at least one.
            database.execute(f"ATTACH {location} AS created (BLOCK_SIZE 65536); DETACH created")

    def _attach_with_retries(self, database: "DuckDBPyConnection", is_write: bool) -> None:
        import duckdb

        access = "READ_WRITE" if is_write else "READ_ONLY"
        deadline = time.monotonic() + FOREIGN_LOCK_TIMEOUT_SECONDS
        while True:
            try:
                database.execute(
                    f"ATTACH {format_literal(str(self._path))} AS store ({access}); USE store"
                )
                return
            except duckdb.Error as error:
                if "Could not set lock" not in str(error):
                    raise StorageError(f"Cannot open {self._path}: {error}") from None
                if time.monotonic() > deadline:
                    holder = re.search(r"held in (.*?\(PID \d+\))", str(error))
                    raise StorageError(
                        f"{self._path} is locked by {holder[1] if holder else 'another program'}. "
                        "Close it and run again. `seeknal-dagster repl` reads without locking."
                    ) from None
                time.sleep(0.1)
