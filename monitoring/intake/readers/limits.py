"""Limits on the size of a file, and on the memory that it takes."""

import pyarrow as pa

from monitoring.domain.errors import InputError, Refusal
from monitoring.domain.settings.intake import FileLimits


def check_size(name: str, limits: FileLimits, row_count: int = 0, column_count: int = 0) -> None:
    for setting, count in (
        ("rows", row_count),
        ("columns", column_count),
        ("cells", row_count * column_count),
    ):
        if count > (limit := getattr(limits, setting)):
            raise make_limit_error(name, f"has over {limit:,} {setting}", setting)


def check_file_size(name: str, limits: FileLimits, byte_count: int) -> None:
    if byte_count > limits.file_megabytes * 1e6:
        raise make_limit_error(name, f"is over {limits.file_megabytes:,} MB", "file_megabytes")


def check_uncompressed_size(name: str, limits: FileLimits, byte_count: int) -> None:
    if byte_count > limits.unpacked_megabytes * 1e6:
        raise make_limit_error(
            name, f"unpacks to over {limits.unpacked_megabytes:,} MB", "unpacked_megabytes"
        )


def make_limit_error(name: str, violation: str, setting: str) -> Refusal:
    return InputError(
        f"{name} {violation}: split it, or raise intake.limits.{setting} in riskwatch.toml"
    )


def share_allocator() -> None:
    """Make Arrow allocate as NumPy does, so that each can reuse the memory that the other frees.

    Arrow's own allocator retains about 100 bytes for each row that it has read.
    """
    pa.set_memory_pool(pa.system_memory_pool())


def release_unused_memory() -> None:
    pa.system_memory_pool().release_unused()


def make_memory_error(name: str) -> Refusal:
    return InputError(
        f"{name} needs more memory than is available: split it, or give Riskwatch more memory"
    )
