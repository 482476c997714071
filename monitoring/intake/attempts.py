"""Counts the processes that died while ingesting a file, so that it cannot block the others.

Running out of memory often raises no `MemoryError`: the kernel kills the process, or a native
library aborts. Only a record on disk survives that.
"""

from monitoring.domain.workspace import Workspace

# The first crash may be another file's, since files are validated in groups. Later ones are not.
MAX_CRASHES = 2
# Once a smaller table has been read, a crash has another cause than its size.
MIN_SUSPECT_CELLS = 1_000_000


class AttemptLog:
    """Keeps a file with one byte for each unfinished attempt, named by the submission's digest."""

    def __init__(self, workspace: Workspace) -> None:
        self._directory = workspace.private_directory / "attempts"
        self._started_digests: set[str] = set()

    def count_crashes(self, digest: str) -> int:
        path = self._directory / digest
        attempt_count = path.stat().st_size if path.is_file() else 0
        return attempt_count - (digest in self._started_digests)

    def start_attempt(self, digest: str) -> None:
        if digest not in self._started_digests:
            self._directory.mkdir(mode=0o700, exist_ok=True)
            with (self._directory / digest).open("ab") as file:
                file.write(b".")
            self._started_digests.add(digest)

    def finish_attempt(self, digest: str) -> None:
        if digest in self._started_digests:
            (self._directory / digest).unlink(missing_ok=True)
            self._started_digests.remove(digest)

    def finish_all_attempts(self) -> None:
        for digest in list(self._started_digests):
            self.finish_attempt(digest)
