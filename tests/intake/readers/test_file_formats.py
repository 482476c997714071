"""Every supported file format and dialect gives the same cases as the plain CSV."""

import csv
import gzip
import io
import random
import zipfile
from datetime import datetime

import numpy as np
import pandas as pd
import pytest

from monitoring.domain.cohort import CASE, DATE, HOSPITAL, QUARANTINED
from monitoring.domain.errors import Refusal
from monitoring.domain.settings.intake import FileLimits
from monitoring.intake.readers.file_reader import read_table
from monitoring.intake.validation.cleaning import clean_table
from tests.intake.harness import HEADER, format_csv, make_case, make_dictionary

ROWS = [
    make_case("007", site="Zürich", day="2019-01-02", age=81, height=160.5),
    make_case("008", site="St Mary, North", day="2019-02-13", urgency="Émergence", died=1),
    make_case("009", site="01", day="2019-03-04", age="", risk=0.5, urgency="Urgent"),
    make_case("010", site="01", day="2019-12-25", died=""),
]
CSV_TEXT = format_csv(ROWS)
CSV_LINES = CSV_TEXT.splitlines(keepends=True)
EXPECTED = {
    CASE: ["007", "008", "009", "010"],
    HOSPITAL: ["Zürich", "St Mary, North", "01", "01"],
    DATE: [pd.Timestamp(row["day"]) for row in ROWS],
    QUARANTINED: [False] * 4,
    "age": [81, 70, None, 70],
    "height": [160.5, 172.5, 172.5, 172.5],
    "urgency": ["Elective", "Émergence", "Urgent", "Elective"],
    "risk": [0.027, 0.027, 0.5, 0.027],
    "died": [0, 1, 0, None],
}


def format_rows(dialect=None, **formatters):
    rows = [
        row | {name: formatter(row[name]) for name, formatter in formatters.items()} for row in ROWS
    ]
    return format_csv(rows, **dialect or {})


def format_dates(pattern):
    return format_rows(day=lambda day: f"{datetime.fromisoformat(day):{pattern}}")


def format_outcomes(no, yes, unknown=""):
    return format_rows(died={0: no, 1: yes, "": unknown}.get)


def format_decimal_comma(number):
    return str(number).replace(".", ",")


def make_typed_frame():
    table = pd.DataFrame(ROWS).replace("", np.nan)
    return table.astype({"day": "datetime64[s]", "age": float, "died": float})


def make_workbook(**options):
    file = io.BytesIO()
    with pd.ExcelWriter(file, engine="xlsxwriter") as book:
        pd.DataFrame({"About": ["Monthly return"]}).to_excel(book, sheet_name="Notes")
        make_typed_frame().to_excel(book, sheet_name="Cases", index=False, **options)
    return file.getvalue()


def make_zip_archive(*names):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in names:
            archive.writestr(name, CSV_TEXT)
    return file.getvalue()


FILE_VARIANTS = {
    "clean": CSV_TEXT,
    "semicolons and decimal commas": format_rows(
        {"delimiter": ";"}, height=format_decimal_comma, risk=format_decimal_comma
    ),
    "quoted decimal commas": format_rows(height=format_decimal_comma, risk=format_decimal_comma),
    "tabs": format_csv(ROWS, delimiter="\t"),
    "bars": format_csv(ROWS, delimiter="|"),
    "all quoted": format_csv(ROWS, quoting=csv.QUOTE_ALL),
    "separator hint": "sep=;\n" + format_csv(ROWS, delimiter=";"),
    "Windows line ends": CSV_TEXT.replace("\n", "\r\n"),
    "old Mac line ends": CSV_TEXT.replace("\n", "\r"),
    "no last line end": CSV_TEXT.rstrip(),
    **{name: CSV_TEXT.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-le", "cp1252")},
    "gzip": gzip.compress(CSV_TEXT.encode()),
    "zip": make_zip_archive("march.csv", "__MACOSX/._march.csv"),
    "workbook": make_workbook(),
    "workbook with a margin": make_workbook(startrow=3, startcol=2),
    "parquet": make_typed_frame().to_parquet(),
    "header case and spacing": " OP ,Site,DAY,Age ,Hei ght,URGENCY,Risk,Died\n"
    + "".join(CSV_LINES[1:]),
    "columns reversed": format_csv([dict(reversed(row.items())) for row in ROWS]),
    "title rows": "Cardiac return\nExported by: audit office\n\n" + CSV_TEXT,
    "empty rows": "".join([*CSV_LINES[:2], "\n", ",,,,,,,\n", "  \n", *CSV_LINES[2:], "\n\n"]),
    "header repeated": "".join([*CSV_LINES[:3], CSV_LINES[0], *CSV_LINES[3:]]),
    "units row": "".join([CSV_LINES[0], ",,dd/mm/yyyy,years,cm,,,1=dead\n", *CSV_LINES[1:]]),
    "SQL client": "".join(
        [CSV_LINES[0], "--," * 7 + "--\n", *CSV_LINES[1:], "\n(4 rows affected)\n"]
    ),
    "totals row": CSV_TEXT + "Total,,,,,,0.581,1\n",
    "code fence": f"```csv\n{CSV_TEXT}```\n",
    "separator after each row": CSV_TEXT.replace("\n", ",\n"),
    "padded cells": format_rows(site=" {}\u00a0".format, age=" {} ".format, urgency="{}\0".format),
    "zeros protected": format_rows(op='="{}"'.format),
    "levels in capitals": format_rows(urgency=str.upper),
    "levels as codes": format_rows(urgency={"Elective": "1.0", "Urgent": 2, "Émergence": 3}.get),
    "units in cells": format_rows(height="{} cm".format),
    "metres": format_rows(height=lambda height: round(height / 100, 3)),
    "full-width digits": format_rows(age={81: "\uff18\uff11", 70: 70, "": "n/a"}.get),
    "per cent signs": format_rows(risk="{:.1%}".format),
    "exponents": format_rows(risk="{:E}".format),
    **{
        f"dates as {pattern}": format_dates(pattern)
        for pattern in (
            *("%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%Y/%m/%d", "%Y%m%d", "%d-%b-%y", "%d%b%Y"),
            *("%B %d, %Y", "%A %d %B %Y", "%Y-%m-%dT00:00:00", "%d/%m/%Y 12:00:00 AM"),
        )
    },
    "dates as serial numbers": format_rows(
        day=lambda day: (datetime.fromisoformat(day) - datetime(1899, 12, 30)).days
    ),
    "Y and N": format_outcomes("N", "Y", "NA"),
    "true and false": format_outcomes("FALSE", "True", "NULL"),
    "alive and dead": format_outcomes("0. Alive", "Dead.", "Unknown"),
    "floats": format_outcomes("0.0", "1.0", "NaN"),
}


@pytest.fixture
def read_content(tmp_path):
    def write_and_read(content, **options):
        path = tmp_path / "cases.dat"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, **options)

    return write_and_read


@pytest.mark.parametrize("way", FILE_VARIANTS)
def test_every_file_variant_gives_the_same_cases(read_content, way):
    cases = (
        clean_table(read_content(FILE_VARIANTS[way]), make_dictionary())
        .cases[list(EXPECTED)]
        .astype(object)
    )
    assert cases.where(cases.notna(), None).to_dict("list") == EXPECTED


def test_rows_are_numbered_as_a_spreadsheet_shows_them(read_content):
    assert read_content(FILE_VARIANTS["title rows"]).lines.tolist() == [5, 6, 7, 8]
    assert read_content(FILE_VARIANTS["empty rows"]).lines.tolist() == [2, 6, 7, 8]
    assert read_content(FILE_VARIANTS["workbook with a margin"]).lines.tolist() == [5, 6, 7, 8]


@pytest.mark.parametrize("first", ["X1,01,,,,,,Yes\n", "X1,B,1 Jan 2019,old,,Urgent,,\n"])
def test_sparse_first_row_is_not_skipped_as_units_row(read_content, first):
    assert len(read_content("".join([CSV_LINES[0], first, *CSV_LINES[1:]])).lines) == 5


def test_another_code_page_is_read_when_declared(read_content):
    content = format_csv([make_case("1", site="Łódź")]).encode("cp1250")
    assert read_content(content, encoding="cp1250").frame["site"][0] == "Łódź"


def make_two_sheet_workbook():
    file = io.BytesIO()
    with pd.ExcelWriter(file, engine="xlsxwriter") as book:
        for month in ("March", "April"):
            make_typed_frame().to_excel(book, sheet_name=month, index=False)
    return file.getvalue()


INVALID_FILES = {
    "is empty": "\n",
    "cut short": CSV_TEXT[:-20],
    "never closed": CSV_TEXT.replace("Zürich", '"Zürich').replace('"St Mary, North"', "B"),
    "only partly copied": FILE_VARIANTS["gzip"][:-12],
    "damaged or only": FILE_VARIANTS["parquet"][:-12],
    "is damaged": FILE_VARIANTS["workbook"][:-200],
    "unpack it": make_zip_archive("march.csv", "april.csv"),
    "not a workbook": make_zip_archive("content.xml"),
    "several sheets": make_two_sheet_workbook(),
    "same name": CSV_TEXT.replace("height", "age"),
    "not a table": random.Random(0).randbytes(4000),
}


@pytest.mark.parametrize("cause", INVALID_FILES)
def test_invalid_file_is_rejected_with_its_cause(read_content, cause):
    with pytest.raises(Refusal, match=cause):
        read_content(INVALID_FILES[cause])


@pytest.mark.parametrize("way", ["clean", "gzip", "workbook", "parquet"])
@pytest.mark.parametrize("limit", [{"rows": 3}, {"columns": len(HEADER) - 1}, {"cells": 30}])
def test_limit_error_names_the_setting(read_content, way, limit):
    with pytest.raises(Refusal, match=f"intake.limits.{next(iter(limit))}"):
        read_content(FILE_VARIANTS[way], limits=FileLimits(**limit))


def test_compressed_and_uncompressed_sizes_are_limited(read_content):
    large_content = (CSV_TEXT + CSV_LINES[1] * 30_000).encode()
    with pytest.raises(Refusal, match="file_megabytes"):
        read_content(large_content, limits=FileLimits(file_megabytes=1))
    with pytest.raises(Refusal, match="unpacked_megabytes"):
        read_content(gzip.compress(large_content), limits=FileLimits(unpacked_megabytes=1))


def test_sheet_with_oversized_used_range_is_rejected(read_content):
    import xlsxwriter

    file = io.BytesIO()
    with xlsxwriter.Workbook(file) as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, HEADER)
        sheet.write(1_000_000, 1500, "x")
    with pytest.raises(Refusal, match="spans over"):
        read_content(file.getvalue())
