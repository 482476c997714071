VENV := .venv

.PHONY: demo test lint install benchmarks docs lock

demo: install  ## Simulate a national registry, monitor it, and write its reports
	$(VENV)/bin/riskwatch demo --workspace demo

test: install  ## All but the deployment rehearsals, which .ci/run adds
	$(VENV)/bin/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder -m "not deployment"

lint: install
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

benchmarks: install
	$(VENV)/bin/python -m benchmarks

docs: install  ## After a change to a command or a setting
	$(VENV)/bin/python scripts/generate_reference.py

install: $(VENV)/installed

$(VENV)/installed: requirements.lock pyproject.toml .python-version
	@deploy/install.sh
	@touch $@

lock: install  ## After a change to the dependencies. LOCK_OPTIONS=--upgrade takes the latest releases
	PATH="$$PATH:.venv-uv/bin" uv pip compile pyproject.toml --all-extras --group dev --universal \
		--python $(VENV)/bin/python --python-version $$(cat .python-version) $(LOCK_OPTIONS) \
		--generate-hashes --no-header --no-annotate --quiet --output-file requirements.lock
