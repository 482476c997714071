"""Report sections. Each module here defines one `ReportSection`, and is discovered."""

import inspect
import pkgutil
from importlib import import_module

from monitoring.reports.report_data import ReportData
from monitoring.reports.sections.base import ReportSection


def create_sections(report_data: ReportData) -> list[ReportSection]:
    """Return an instance of each `ReportSection` subclass in this package, sorted by `order`."""
    modules = [import_module(f"{__name__}.{info.name}") for info in pkgutil.iter_modules(__path__)]
    sections = [
        section_class(report_data)
        for module in modules
        for _, section_class in inspect.getmembers(module, inspect.isclass)
        if issubclass(section_class, ReportSection)
        and section_class is not ReportSection
        and section_class.__module__ == module.__name__
    ]
    return sorted(sections, key=lambda section: section.order)
