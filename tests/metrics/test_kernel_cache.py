import os
import subprocess
import sys

EVALUATION_SCRIPT = """
from monitoring.metrics import evaluate_groups
from tests.metrics.factories import make_calibrated_sample

outcome, risk = make_calibrated_sample(20_000)
estimates = evaluate_groups(outcome, risk, [case % 10 for case in range(len(risk))], 10)
print(estimates.value.tolist(), estimates.low.tolist())
"""


def test_freshly_compiled_and_cached_kernels_give_identical_results(tmp_path, pytestconfig):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    command, root = [sys.executable, "-c", EVALUATION_SCRIPT], pytestconfig.rootpath
    uncached_output = subprocess.check_output(command, env=environment, cwd=root)
    assert list(tmp_path.rglob("*.nbc"))
    assert subprocess.check_output(command, env=environment, cwd=root) == uncached_output
