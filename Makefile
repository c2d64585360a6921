PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test check bench proto setup-all clean

demo: .venv/installed
	$(BIN)/python examples/demo.py

test: .venv/installed
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

check: .venv/installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed
	for name in dispatch core server packing kube dashboard chaos; do $(BIN)/python benchmarks/$$name.py || exit; done

proto: .venv/installed
	$(BIN)/python -m grpc_tools.protoc -I src/rota/hadoop -o src/rota/hadoop/yarn.binpb yarn.proto

# The rest of what the full tests need. The C compiler builds a stand-in for NVIDIA's library.
setup-all: .venv/installed
	.ci/system-packages chromium default-jre-headless gcc libc6-dev iproute2 postgresql util-linux
	$(BIN)/pip install --quiet --constraint constraints.txt pyspark==4.3.0 torch==2.13.0 \
		lightning==2.6.6 accelerate==1.16.0
	.ci/kubernetes .venv/kubernetes

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

clean:
	rm -rf .venv .hypothesis .import_linter_cache .mypy_cache .pytest_cache .ruff_cache
