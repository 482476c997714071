#!/bin/sh
# Creates or updates .venv from requirements.lock, on the Python that .python-version names.
set -eu
cd "$(dirname "$0")/.."

version=$(cat .python-version)
uv_environment=$PWD/.venv-uv

fail() { echo "$1" >&2; exit 1; }
has_required_version() { "$1" --version 2>/dev/null | grep -q "^Python $version\."; }

install_uv() {
  # Run from /, since a pyenv shim fails here if .python-version names a version that it lacks.
  (cd / && "${PYTHON:-python3}" -m venv --clear "$uv_environment") >/dev/null 2>&1 &&
    "$uv_environment/bin/pip" install --quiet --disable-pip-version-check uv >/dev/null 2>&1
}

PATH=$PATH:$uv_environment/bin
command -v uv >/dev/null || install_uv ||
  fail "Riskwatch needs uv, and pip could not install it: install uv, then run make again."

# uv does not read pip's configuration, which is where a site usually names its package mirror.
if index_url=${PIP_INDEX_URL:-$(cd / && python3 -m pip config get global.index-url 2>/dev/null)}; then
  export UV_DEFAULT_INDEX="${UV_DEFAULT_INDEX:-$index_url}"
fi

if ! has_required_version .venv/bin/python; then
  # uv prefers an installed interpreter, and downloads one only if it finds none.
  uv venv --quiet --clear --python "${PYTHON:-$version}" .venv 2>/dev/null &&
    has_required_version .venv/bin/python ||
    fail "Riskwatch needs Python $version, which uv could neither find nor download: install it, then run make again."
fi

echo "Installing into .venv."
uv pip sync --quiet --python .venv/bin/python --compile-bytecode --require-hashes requirements.lock
uv pip install --quiet --python .venv/bin/python --no-deps --editable .
# uv compiles no editable package, and Python may be set not to save what it compiles.
.venv/bin/python -m compileall -q monitoring
