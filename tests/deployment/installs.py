"""Installs the last commit as a user would, and runs `riskwatch demo` and `riskwatch up`.

Dependencies are resolved again each time, so the result can change without a code change. It needs
uv and a package index, and takes minutes, so run it manually: `python -m
tests.deployment.installs`.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import httpx

from tests.airflow_support import start_services

REPOSITORY = Path(__file__).parents[2]
PYTHON_VERSIONS = ("3.14",)
DAG_IDS = {
    f"riskwatch_{name}" for name in ("housekeeping", "ingest", "monitor", "publish", "retrain")
}
REPORTED_PACKAGES = ("apache-airflow", "numpy", "pandas", "scikit-learn")


def run_command(*command, working_directory):
    process = subprocess.run(command, cwd=working_directory, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return process.stdout


def check_installation(source, python_version, directory):
    bin_directory = directory / "environment" / "bin"
    run_command(
        "uv", "venv", "--python", python_version, bin_directory.parent, working_directory=directory
    )
    run_command(
        "uv",
        "pip",
        "install",
        "--python",
        bin_directory.parent,
        source,
        working_directory=directory,
    )
    module_repr = run_command(
        bin_directory / "python",
        "-c",
        "import monitoring; print(monitoring)",
        working_directory=directory,
    )
    assert str(bin_directory.parent) in module_repr

    demo_output = run_command(
        bin_directory / "riskwatch", "demo", "--hospitals", "5", working_directory=directory
    )
    assert list(directory.glob("demo/reports/*/national.html")), demo_output
    with start_services(
        directory / "demo", "--as-of", "2019-03-31", python=bin_directory / "python"
    ) as airflow:
        airflow.wait_until(
            "a task",
            lambda: airflow.list_task_instances(task_id="plan", state=["success", "skipped"]),
        )
        airflow.wait_until(
            "the DAGs",
            lambda: {dag["dag_id"] for dag in airflow.get_json("dags")["dags"]} == DAG_IDS,
        )
        assert "riskwatch" in [plugin["name"] for plugin in airflow.get_json("plugins")["plugins"]]
        page = httpx.get(f"{airflow.portal}/runbook", trust_env=False, follow_redirects=True)
        page.raise_for_status()

    pins = run_command(
        "uv", "pip", "freeze", "--python", bin_directory.parent, working_directory=directory
    ).splitlines()
    return ", ".join(
        pin.replace("==", " ") for pin in pins if pin.partition("==")[0] in REPORTED_PACKAGES
    )


def main(python_versions):
    os.environ.pop("PYTHONPATH", None)
    print("| Installed from | Python | `demo` and `up` | Resolved to |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as build_directory:
        run_command("git", "clone", REPOSITORY, "clone", working_directory=build_directory)
        run_command("uv", "build", "--out-dir", ".", "clone", working_directory=build_directory)
        [wheel] = Path(build_directory).glob("*.whl")
        for python_version in python_versions:
            for name, source in (
                ("A wheel", wheel),
                ("A git URL", f"git+file://{build_directory}/clone"),
            ):
                with tempfile.TemporaryDirectory() as directory:
                    versions = check_installation(source, python_version, Path(directory))
                print(f"| {name} | {python_version} | Ran | {versions} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or PYTHON_VERSIONS)
