PYTHON ?= $(shell command -v python3 || command -v python)
# mlagents runs on these.
VENV_PYTHON ?= >=3.10.1,<3.12
UV := $(or $(shell command -v uv),$(CURDIR)/.tools/uv/bin/uv)
RUN := "$(UV)" run --no-sync

.PHONY: setup demo test test-slow lint

setup:
	@"$(UV)" --version >/dev/null 2>&1 || "$(PYTHON)" -m pip install --quiet --target .tools/uv uv
	"$(UV)" sync --python "$(VENV_PYTHON)" --compile-bytecode

demo: setup
	@printf '\n== 1. The kart with the discrete branch that the Inspector left behind\n\n'
	$(RUN) mla-validate configs/racecar_sac.yaml --mock racecar-broken; test $$? -eq 1
	@printf '\n== 2. The mended kart\n\n'
	$(RUN) mla-validate configs/racecar_sac.yaml --mock racecar-fixed
	@printf '\n== 3. Train it\n\n'
	$(RUN) mla-learn configs/racecar_sac.yaml --mock racecar-fixed --run-id demo --force --seed 1
	@printf '\n== 4. Prove that the model is the trained policy\n\n'
	$(RUN) mla-onnx check results/demo --mock racecar-fixed
	@printf '\n== 5. Drive it, beside random actions\n\n'
	$(RUN) mla-onnx eval results/demo/Racecar.onnx --mock racecar-fixed --baseline

test: setup
	$(RUN) pytest -q -n auto --maxprocesses 4

test-slow: setup
	$(RUN) pytest -q -n auto --maxprocesses 4 -m slow

lint: setup
	$(RUN) ruff check .
	$(RUN) ruff format --check .
	$(RUN) mypy
	$(RUN) lint-imports
