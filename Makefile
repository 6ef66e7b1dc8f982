PYTHON ?= $(shell command -v python3 || command -v python)
# mlagents runs on these.
VENV_PYTHON ?= >=3.10.1,<3.12
UV := $(or $(shell command -v uv),$(CURDIR)/.tools/uv/bin/uv)
BIN := .venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)

.PHONY: setup demo test test-slow lint

setup:
	@"$(UV)" --version >/dev/null 2>&1 || "$(PYTHON)" -m pip install --quiet --target .tools/uv uv
	"$(UV)" sync --python "$(VENV_PYTHON)" --compile-bytecode

demo: setup
	@printf '\n== 1. The kart with the discrete branch that the Inspector left behind\n\n'
	$(BIN)/mla-validate configs/racecar_sac.yaml --mock racecar-broken; test $$? -eq 1
	@printf '\n== 2. The mended kart\n\n'
	$(BIN)/mla-validate configs/racecar_sac.yaml --mock racecar-fixed
	@printf '\n== 3. Train it\n\n'
	$(BIN)/mla-learn configs/racecar_sac.yaml --mock racecar-fixed --run-id demo --force --seed 1
	@printf '\n== 4. Prove that the model is the trained policy\n\n'
	$(BIN)/mla-onnx check results/demo --mock racecar-fixed
	@printf '\n== 5. Drive it, beside random actions\n\n'
	$(BIN)/mla-onnx eval results/demo/Racecar.onnx --mock racecar-fixed --baseline

test: setup
	$(BIN)/pytest -q -n auto --maxprocesses 4

test-slow: setup
	$(BIN)/pytest -q -n auto --maxprocesses 4 -m slow

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
