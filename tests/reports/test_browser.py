import pytest

from tests.browser import VIEWPORTS, assert_accessible, browser, open_checked_page
from tests.reports.factories import FORMULA_CODE, HIGH_MORTALITY_CODE, LOW_VOLUME_CODE

__all__ = ["browser"]
pytestmark = pytest.mark.browser


@pytest.mark.parametrize("screen", VIEWPORTS)
def test_reports_are_usable_and_make_no_network_requests(audit, browser, screen):
    paths = (
        audit.get_page_path(HIGH_MORTALITY_CODE),
        audit.first_edition / "national.html",
        audit.first_edition / "public/public.html",
    )
    with open_checked_page(browser, screen, audit.first_edition.as_uri()) as page:
        for path in paths:
            page.goto(path.as_uri())
            assert_accessible(page)
            assert page.get_by_role("img").count()
            assert path.stat().st_size < 500_000


def test_hospital_table_is_sortable_and_links_to_reports(audit, browser):
    with open_checked_page(browser, "desktop", audit.first_edition.as_uri()) as page:
        page.goto((audit.first_edition / "national.html").as_uri())
        table = page.locator("table[data-sortable]")
        first_cell = table.locator("tbody td").first
        assert first_cell.inner_text() == HIGH_MORTALITY_CODE
        table.get_by_role("button", name="Cases").click()
        assert first_cell.inner_text() == LOW_VOLUME_CODE
        table.get_by_role("button", name="Cases").press("Enter")
        counts = table.locator("tbody td:nth-child(3)").all_inner_texts()
        counts = [int(count.replace(",", "")) for count in counts]
        assert counts == sorted(counts, reverse=True)
        table.get_by_role("link", name=FORMULA_CODE).click()
        assert page.get_by_role("heading", level=1).inner_text() == FORMULA_CODE
