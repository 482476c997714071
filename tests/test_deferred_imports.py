import subprocess
import sys

from monitoring.domain.deferred_imports import defer_imports


def test_deferred_module_is_imported_on_first_use(tmp_path, monkeypatch):
    (tmp_path / "slow_dependency.py").write_text("VALUE = 7")
    monkeypatch.syspath_prepend(tmp_path)
    with defer_imports("slow_dependency"):
        import slow_dependency
    assert "slow_dependency" not in sys.modules
    assert slow_dependency.VALUE == 7
    assert sys.modules.pop("slow_dependency").__file__.endswith("slow_dependency.py")


def test_loaded_module_is_not_replaced():
    with defer_imports("subprocess"):
        assert sys.modules["subprocess"] is subprocess
    assert sys.modules["subprocess"] is subprocess


def test_great_expectations_loads_without_unused_dependencies():
    script = """
import sys
from monitoring.intake.validation import expectations
expectations.load_great_expectations()
assert sys.modules.keys().isdisjoint(expectations.UNUSED_DEPENDENCIES)
from scipy import stats
assert stats is sys.modules["scipy.stats"] and stats.norm.cdf(0) == 0.5
"""
    subprocess.run([sys.executable, "-c", script], check=True)
