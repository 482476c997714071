"""Detects data leaks: outbound connections, and the markers planted in patient fields."""

import io
import os
import zipfile
from pathlib import Path

from pypdf import PdfReader

from tests.simulated_audit import SENTINEL_NUMBER, SENTINEL_TEXT


def build_guard_environment(log_path, allowed_ports):
    """Return environment variables that limit Python to `allowed_ports` on loopback."""
    log_path.touch()
    paths = [str(Path(__file__).with_name("guard")), os.environ.get("PYTHONPATH")]
    return {
        "PYTHONPATH": os.pathsep.join(filter(None, paths)),
        "GUARD_RECORD": str(log_path),
        "GUARD_PORTS": " ".join(map(str, allowed_ports)),
    }


def has_patient_marker(text):
    return SENTINEL_TEXT in text.lower() or SENTINEL_NUMBER[:-1] in text


def find_files_with_marker(directory):
    paths = [path for path in directory.rglob("*") if path.is_file()]
    assert paths, f"there is nothing in {directory} to search"
    return [path for path in paths if has_patient_marker(_extract_text(path))]


def _extract_text(path):
    content = path.read_bytes()
    if path.suffix == ".pdf":
        return "".join(page.extract_text() for page in PdfReader(path).pages)
    if path.suffix == ".xlsx":
        with zipfile.ZipFile(io.BytesIO(content)) as workbook:
            content = b"".join(map(workbook.read, workbook.namelist()))
    return content.decode(errors="replace")
