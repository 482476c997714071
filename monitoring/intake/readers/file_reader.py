"""Reads a table in any supported format, detected from content and not the file name."""

import gzip
import zipfile
import zlib
from functools import partial
from pathlib import Path
from typing import IO, cast

import numpy as np
import pyarrow as pa

from monitoring.domain.errors import InputError, Refusal
from monitoring.domain.settings.intake import FileLimits
from monitoring.intake.readers.delimited import read_delimited
from monitoring.intake.readers.limits import (
    check_file_size,
    check_size,
    check_uncompressed_size,
    make_memory_error,
    share_allocator,
)
from monitoring.intake.readers.table import Table, build_table
from monitoring.intake.readers.text_column import to_text_column

__all__ = ["Table", "read_table"]

DEFAULT_LIMITS = FileLimits()
GZIP_MAGIC = b"\x1f\x8b"
PROBE_BYTES = 1 << 16
ZIP_MAGIC = b"PK\x03\x04"


def read_table(
    path: Path,
    *,
    limits: FileLimits = DEFAULT_LIMITS,
    encoding: str | None = None,
    name: str | None = None,
) -> Table:
    """Read CSV or TSV (optionally compressed), a workbook or Parquet.

    `name` is the file name used in error messages.
    """
    name = name or path.name
    check_file(path, name, limits)
    share_allocator()
    try:
        with path.open("rb") as file:
            magic = file.read(4)
        if magic == b"PAR1":
            return _read_parquet(name, path, limits)
        if magic == ZIP_MAGIC and (table := _read_zipped_text(name, path, limits, encoding)):
            return table
        if magic in (ZIP_MAGIC, b"\xd0\xcf\x11\xe0"):
            from monitoring.intake.readers.workbooks import read_workbook

            return read_workbook(name, path, limits)
        if magic.startswith(GZIP_MAGIC):
            check_uncompressed_size(name, limits, _estimate_uncompressed_size(path) // 2)
        return read_delimited(name, partial(_open_stream, path, magic), limits, encoding)
    except MemoryError:  # first, because Arrow's is an ArrowException too
        raise make_memory_error(name) from None
    except EOFError, zlib.error, gzip.BadGzipFile, zipfile.BadZipFile, pa.ArrowException:
        raise _make_corrupt_file_error(name) from None
    except OSError as error:
        raise (
            make_read_error(name, error) if error.strerror else _make_corrupt_file_error(name)
        ) from None


def check_file(path: Path, name: str, limits: FileLimits) -> None:
    """Reject a `path` that is missing, not a regular file or over the size limit."""
    try:
        size = path.stat().st_size
    except OSError as error:
        raise make_read_error(name, error) from None
    if not path.is_file():
        raise InputError(f"{name} is not a file: name a CSV, XLSX or Parquet file")
    check_file_size(name, limits, size)


def _open_stream(path: Path, magic: bytes) -> IO[bytes]:
    return cast(IO[bytes], gzip.open(path)) if magic.startswith(GZIP_MAGIC) else path.open("rb")


def _estimate_uncompressed_size(path: Path) -> int:
    """Extrapolate a gzip file's uncompressed size from its first `PROBE_BYTES`.

    An oversized file can then be rejected without decompressing it.
    """
    with path.open("rb") as file:
        prefix = file.read(PROBE_BYTES)
    decompressor = zlib.decompressobj(wbits=31)
    decompressed_size = len(decompressor.decompress(prefix))
    return path.stat().st_size * decompressed_size // (len(prefix) - len(decompressor.unused_data))


def _read_zipped_text(
    name: str, path: Path, limits: FileLimits, encoding: str | None
) -> Table | None:
    """Read the one text file in a ZIP archive. Return None if the archive is a workbook."""
    with zipfile.ZipFile(path) as archive:
        members = [
            member
            for member in archive.infolist()
            if member.file_size and "__MACOSX/" not in member.filename
        ]
        if any(member.filename.endswith(".xml") for member in members):
            return None
        if len(members) != 1 or not members[0].filename.lower().endswith((".csv", ".tsv", ".txt")):
            raise InputError(
                f"{name} is an archive of something other than one CSV file: unpack it"
            )
        check_uncompressed_size(name, limits, members[0].file_size)
        try:
            return read_delimited(name, partial(archive.open, members[0]), limits, encoding)
        except RuntimeError:
            raise InputError(
                f"{name} has a password or an unusual compression: unpack it"
            ) from None


def _read_parquet(name: str, path: Path, limits: FileLimits) -> Table:
    import pyarrow.parquet

    metadata = pyarrow.parquet.read_metadata(path)
    check_size(name, limits, metadata.num_rows, metadata.num_columns)
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    check_uncompressed_size(name, limits, sum(group.total_byte_size for group in groups))
    schema = metadata.schema.to_arrow_schema()
    scalar_columns = [
        f.name for f in schema if not (f.type.num_fields or f.name.startswith("__index_"))
    ]
    with pyarrow.parquet.ParquetFile(path, read_dictionary=scalar_columns) as file:
        columns = [to_text_column(file.read([header]).column(0)) for header in scalar_columns]
    return build_table(name, scalar_columns, columns, np.arange(metadata.num_rows) + 2)


def _make_corrupt_file_error(name: str) -> Refusal:
    return InputError(f"{name} is damaged or only partly copied: send it again")


def make_read_error(name: str, error: OSError) -> Refusal:
    return InputError(f"cannot read {name}: {error.strerror}")
