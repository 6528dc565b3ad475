# Every target installs what it needs first. The lab needs root, or a running Docker that you may use.

export PATH := $(CURDIR)/.venv/bin:$(CURDIR)/.cache/registry/usr/bin:$(CURDIR)/.cache/promtool/usr/bin:$(PATH):/usr/sbin
export PYTHONPATH := $(CURDIR)/molecule

PYTHON := .venv/bin/python
TOOLS := .venv/installed
# Apart from the other tools, so that `make test` need not install them.
ANTSIBULL := .cache/antsibull/bin
# The others download a bootstrap script. `make sanity-full` runs them too.
ONLINE_SANITY := ansible-doc changelog import pep8 pylint runtime-metadata validate-modules yamllint
# Stops the lab's private engine afterwards, whatever the outcome.
IN_LAB := trap 'python3 -m lab clean' EXIT;
SIDE_BY_SIDE := --no-print-directory --output-sync
TWO_HOSTS := tests/integration/fleet/test_two_hosts.py
SCENARIOS := $(patsubst molecule/%/molecule.yml,molecule-%,$(wildcard molecule/*/molecule.yml))

.PHONY: test lint sanity sanity-full unit coverage unit-oldest integration molecule demo bench fuzz system
.PHONY: lab promtool $(SCENARIOS)

# The integration tests come after Molecule, so that the lab never has more than two hosts.
test:
	$(MAKE) $(SIDE_BY_SIDE) --jobs=3 lab coverage lint unit-oldest molecule sanity
	$(MAKE) integration

lint: $(TOOLS)
	$(PYTHON) -m ruff check
	$(PYTHON) -m ruff format --check
	$(PYTHON) -m mypy
	$(PYTHON) -m ansiblelint

sanity: $(TOOLS)
	.ci/sanity --python $$($(PYTHON) -c 'import sys; print("%d.%d" % sys.version_info[:2])') $(ONLINE_SANITY:%=--skip-test %)

sanity-full: $(TOOLS) lint-docs
	.ci/sanity --python $$($(PYTHON) -c 'import sys; print("%d.%d" % sys.version_info[:2])')

.PHONY: lint-docs changelog
lint-docs changelog: export PATH := $(CURDIR)/$(ANTSIBULL):$(PATH)

lint-docs: $(ANTSIBULL)/installed
	$(ANTSIBULL)/antsibull-changelog lint
	$(ANTSIBULL)/antsibull-changelog lint-changelog-yaml --strict changelogs/changelog.yaml
	$(ANTSIBULL)/antsibull-docs lint-collection-docs --plugin-docs --validate-collection-refs dependent .

# Moves the fragments into the changelog, as the version in galaxy.yml.
changelog: $(ANTSIBULL)/installed
	$(ANTSIBULL)/antsibull-changelog release --reload-plugins

unit: $(TOOLS) promtool
	$(PYTHON) -m pytest -q --numprocesses=auto --maxprocesses=4 tests/unit

# The unit tests, and then the branch coverage of the rules. pyproject.toml lists the packages and the floor.
coverage: $(TOOLS) promtool
	$(PYTHON) -m coverage run -m pytest -q tests/unit
	$(PYTHON) -m coverage report

# mypy cannot check for Python 3.9, so the code that runs on hosts is tested on it.
unit-oldest: $(TOOLS)
	@python=$$(.ci/oldest-python); \
	if [ -z "$$python" ]; then echo "No Python 3.9 here, so its tests did not run."; [ "$$CI" != true ]; exit; fi; \
	set -ex; \
	[ -e .cache/venv39/installed ] || { \
		"$$python" -m venv .cache/venv39; \
		.cache/venv39/bin/python -m pip install -q ansible-core h11 hypothesis pytest; \
		touch .cache/venv39/installed; }; \
	.cache/venv39/bin/python -m pytest -q tests/unit --ignore tests/unit/controller

# It needs none of the tools, so the image is built while they are installed.
lab: system
	$(IN_LAB) python3 -m lab prepare

molecule: $(TOOLS) lab
	$(IN_LAB) MAKEFLAGS= $(MAKE) $(SIDE_BY_SIDE) --jobs=2 $(SCENARIOS)

$(SCENARIOS): molecule-%: $(TOOLS)
	.venv/bin/molecule test --scenario-name $*

# The file that needs both of the lab's hosts runs alone, after the others.
integration: $(TOOLS)
	.ci/system-packages registry
	$(IN_LAB) $(PYTHON) -m pytest -q --durations=10 --numprocesses=2 --dist=loadfile --no-loadscope-reorder \
		--ignore=$(TWO_HOSTS) tests/integration && $(PYTHON) -m pytest -q $(TWO_HOSTS)

.PHONY: test-vm
test-vm: $(TOOLS)
	.ci/system-packages vm
	$(PYTHON) -m pytest -v --durations=5 --exitfirst tests/vm

.PHONY: test-sdk
test-sdk: $(TOOLS)
	$(IN_LAB) $(PYTHON) -m pytest -v -rA tests/sdk

# Both ends of the range in meta/runtime.yml, each with a package that it has built itself.
.PHONY: test-versions test-oldest-ansible test-newest-ansible
test-versions: test-oldest-ansible test-newest-ansible

ON_EACH_ANSIBLE := -m pytest -q tests/versions tests/unit/controller/test_entry_role.py

test-oldest-ansible: system
	.ci/ansible-venv .cache/oldest-ansible 'ansible-core==2.16.*' 3.10 3.11 3.12
	$(IN_LAB) .cache/oldest-ansible/bin/python $(ON_EACH_ANSIBLE)

test-newest-ansible: system
	.ci/ansible-venv .cache/newest-ansible 'ansible-core>=2.22' 3.15 3.14 3.13
	$(IN_LAB) .cache/newest-ansible/bin/python $(ON_EACH_ANSIBLE)

demo: $(TOOLS)
	$(IN_LAB) $(PYTHON) -m lab.demo

bench: $(TOOLS)
	$(PYTHON) -m benchmarks.layers
	$(PYTHON) -m benchmarks.usage
	$(PYTHON) -m benchmarks.queue_rules
	$(PYTHON) -m benchmarks.free
	$(IN_LAB) set -e; for name in gate namespace pool fleet; do $(PYTHON) -m benchmarks.$$name; done

fuzz: $(TOOLS)
	$(PYTHON) tests/fuzz/fuzz_gate.py $(SECONDS)
	$(PYTHON) tests/fuzz/fuzz_layers.py $(SECONDS)

system:
	@python3 -c 'import sys; sys.exit(sys.version_info < (3, 11) and "The controller needs Python 3.11 or newer.")'
	@.ci/system-packages

promtool: system
	@.ci/system-packages promtool

$(TOOLS): requirements.txt requirements-dev.txt | system
	python3 -m venv .venv
	$(PYTHON) -m pip install -q -r requirements-dev.txt
	@touch $@

$(ANTSIBULL)/installed: requirements.txt requirements-docs.txt
	python3 -m venv $(dir $(ANTSIBULL))
	$(ANTSIBULL)/python -m pip install -q -r requirements-docs.txt
	@touch $@
