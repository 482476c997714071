import sys

import pandas as pd

from monitoring.reports import editions, sections
from monitoring.reports.paths import get_hospital_stem
from tests.reports.factories import LOW_VOLUME_CODE, extract_page_text, load_latest_run

SECTION_MODULE = """
import pandas as pd

from monitoring.documents.blocks import Text
from monitoring.reports.sections.base import ReportSection, SectionContent


class VolumeSection(ReportSection):
    def build_national_content(self):
        table = pd.DataFrame({"hospital": self.report_data.hospitals})
        return SectionContent("Volume", [Text(f"{len(table)} took part.")], {"volume": table})

    def build_hospital_content(self, code):
        return SectionContent("Volume", [Text(f"{code} took part.")])
"""


def test_one_module_adds_a_section_and_its_download(audit, tmp_path, monkeypatch):
    (tmp_path / "volume.py").write_text(SECTION_MODULE)
    monkeypatch.setattr(sections, "__path__", [*sections.__path__, str(tmp_path)])
    try:
        directory = editions.rebuild_edition(*load_latest_run(audit.store), tmp_path / "edition")
    finally:
        sys.modules.pop(f"{sections.__name__}.volume", None)
    hospital_page = directory / get_hospital_stem(LOW_VOLUME_CODE).with_suffix(".html")
    assert "Volume 5 took part. Submissions" in extract_page_text(directory / "national.html")
    assert f"Volume {LOW_VOLUME_CODE} took part." in extract_page_text(hospital_page)
    assert len(pd.read_csv(directory / "national-volume.csv")) == 5
    assert "took part" not in extract_page_text(directory / "public" / "public.html")
