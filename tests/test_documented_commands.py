"""Checks the documentation's commands, links and walk-through against the product."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import typer.main

from monitoring.cli.main import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
ROOT_COMMAND = typer.main.get_command(app)


def extract_code_blocks(page, language=r"\w*"):
    fenced_blocks = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.M | re.S)
    return [
        text for block_language, text in fenced_blocks if re.fullmatch(language, block_language)
    ]


def list_anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.M)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def extract_commands(text):
    lines = re.findall(r"^(?:\$ )?(?:\S*/)?riskwatch (.+)", text.replace("\\\n", " "), re.M)
    return [shlex.split(re.split(r" [|>&]", line)[0], comments=True) for line in lines]


def resolve_command(arguments):
    """Return the command that `arguments` invokes, and the remaining arguments."""
    command = ROOT_COMMAND
    while arguments and hasattr(command, "commands") and not arguments[0].startswith("-"):
        assert arguments[0] in command.commands, f"there is no command {arguments[0]}"
        command, arguments = command.commands[arguments[0]], arguments[1:]
    return command, arguments


def check_options(arguments):
    command, remaining_arguments = resolve_command(arguments)
    valid_options = {
        name
        for parameter in command.params
        for name in (*parameter.opts, *parameter.secondary_opts)
    }
    used_options = {
        argument.split("=")[0] for argument in remaining_arguments if argument.startswith("--")
    }
    assert used_options <= valid_options | {"--help"}, arguments


def list_leaf_commands(command=ROOT_COMMAND, path=()):
    if not hasattr(command, "commands"):
        return [(path, command)]
    return [
        leaf
        for name, subcommand in command.commands.items()
        for leaf in list_leaf_commands(subcommand, (*path, name))
    ]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_documentation_references_only_existing_commands_options_and_pages(page):
    text = page.read_text()
    inline_commands = re.findall(r"`riskwatch\s+([^`]+)`", re.sub(r"(?ms)^```.*?^```", "", text))
    for arguments in [
        *extract_commands("\n".join(extract_code_blocks(page))),
        *map(shlex.split, inline_commands),
    ]:
        check_options(
            [re.split(r"\\?\|", argument)[0] for argument in arguments if argument != "..."]
        )
    for link, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)", text):
        target = page.parent / (link or page.name)
        assert target.exists(), link
        assert not anchor or anchor in list_anchors(target), f"{link}#{anchor}"


def test_every_command_has_valid_usage_examples():
    for path, command in list_leaf_commands():
        examples = extract_commands(command.epilog or "")
        assert any(resolve_command(arguments)[0] is command for arguments in examples), path
        for arguments in examples:
            check_options(arguments)


def test_readme_links_every_documentation_page():
    linked_pages = set(re.findall(r"\(docs/([\w-]+\.md)", PAGES[0].read_text()))
    assert linked_pages == {page.name for page in PAGES[1:]}


@pytest.mark.parametrize("page_name", ["quality-leads.md", "runbook.md"])
def test_page_shown_in_portal_links_to_no_other_page(page_name):
    assert not re.findall(r"\]\((?!\w+:|#)[^)]+", (ROOT / "docs" / page_name).read_text())


def test_operator_walk_through_script_succeeds(tmp_path):
    script = "".join(extract_code_blocks(ROOT / "docs" / "operating.md", "sh"))
    path_environment = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    result = subprocess.run(
        ["bash", "-ec", script],
        cwd=tmp_path,
        env=os.environ | path_environment,
        capture_output=True,
        text=True,
    )

    assert result.returncode == 0, result.stderr
    assert "xgboost,death" in (tmp_path / "metrics.csv").read_text()
    assert (tmp_path / "december" / "national.html").is_file()
    assert list((tmp_path / "national" / "reports").glob("2019-02-28-*/hospitals/*/*.pdf"))
