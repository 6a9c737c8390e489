PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
INSTALLED_BARE := .venv/.installed-bare
FLOORS := .venv/floors
STUBS ?= proto
PRINT_PACKAGES := import sysconfig; print(sysconfig.get_path("purelib"))
TWO_WORKERS := --numprocesses 2 --dist loadfile --no-loadscope-reorder

MLSERVER ?= .venv/mlserver/bin/mlserver
export MLSERVER

.PHONY: install demo test long floors lint stubs mlserver install-servers servers grafana-schema sacroml bench

install: $(INSTALLED)

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "leakgauge needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

# The package alone, which is all that the demo needs.
$(INSTALLED_BARE): pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --editable .
	touch $@

# The package with its extras, and the tools for testing it.
$(INSTALLED): pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --editable '.[dev,azure,catboost,dask,excel,interpret,lightgbm,mlflow,onnx,opacus,redis,sagemaker,skops,text,timm,transformers,vertex]'
	touch $(INSTALLED_BARE) $@

demo: $(INSTALLED_BARE)
	$(BIN)/leakgauge demo

# Idle threads of OpenMP and BLAS spin, which slows the other worker.
test long floors servers: export OMP_NUM_THREADS = 1

# The quick tests. CI runs both these and the long ones.
test: install
	$(BIN)/pytest $(TWO_WORKERS) -m "not long"

long: install
	$(BIN)/pytest $(TWO_WORKERS) -m long

# The tests again, with every dependency at the oldest release that pyproject.toml allows.
# Without MLServer and KServe, whose scikit-learn cannot load the pickles of so old a release.
floors: $(FLOORS)/.installed
	MLSERVER=none KSERVE=none $(FLOORS)/bin/pytest $(TWO_WORKERS)

$(FLOORS)/.installed: pyproject.toml
	$(PYTHON) -m venv $(FLOORS)
	sed -n '/^dependencies/,/^dev =/p' pyproject.toml | grep -oE '[a-z0-9-]+>=[0-9.]+' \
		| sed 's/>=/==/' > $(FLOORS)/floors.txt
	$(FLOORS)/bin/pip install --quiet --requirement $(FLOORS)/floors.txt --editable . \
		hypothesis ipykernel nbclient openai playwright pypdf pytest pytest-xdist requests skl2onnx \
		'tritonclient[grpc,http]'
	touch $@

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# In an environment of its own, since it pins old releases. Tests that need it skip without it.
# OpenTelemetry's packages must be of one release, which pip does not always find by itself.
mlserver: $(MLSERVER)

.venv/mlserver/bin/mlserver: | install
	$(PYTHON) -m venv .venv/mlserver
	.venv/mlserver/bin/pip install --quiet --no-compile \
		mlserver==1.7.1 mlserver-sklearn==1.7.1 'uvloop<0.22' \
		opentelemetry-instrumentation-fastapi==0.54b1 opentelemetry-instrumentation-grpc==0.54b1 \
		opentelemetry-exporter-otlp-proto-grpc==1.33.1

install-servers: mlserver .venv/kserve/.installed .venv/triton/.installed

# Only the tests against real servers. Elsewhere they skip until those servers are installed.
servers: install-servers
	$(BIN)/pytest $(TWO_WORKERS) \
		tests/e2e/test_mlserver.py tests/e2e/test_model_servers.py tests/e2e/test_triton.py

# With our own scikit-learn, whose pickles it loads.
.venv/kserve/.installed: | install
	$(PYTHON) -m venv .venv/kserve
	.venv/kserve/bin/pip install --quiet --no-compile kserve==0.21.0 \
		$$($(BIN)/pip freeze | grep '^scikit-learn==')
	touch $@

# NVIDIA's PyTriton holds a whole Triton server with its Python backend, which needs no GPU.
.venv/triton/.installed: | install
	$(PYTHON) -m venv .venv/triton
	.venv/triton/bin/pip install --quiet --no-compile nvidia-pytriton==0.7.0
	touch $@

# Grafana's schema, for the release in deploy/compose.yaml. Its test skips without it.
grafana-schema: .venv/grafana-schema/.installed

.venv/grafana-schema/.installed: | install
	npm install --silent --no-package-lock --ignore-scripts --prefix .venv/grafana-schema \
		@grafana/schema@12.1.0 typescript@5.9
	touch $@

# A peer for the benchmarks, in an environment of its own, since it needs an older pandas. It sees
# our packages after its own, so both train with one scikit-learn and torch is installed once.
sacroml: .venv/sacroml/.installed

.venv/sacroml/.installed: | install
	$(PYTHON) -m venv .venv/sacroml
	$(BIN)/python -c '$(PRINT_PACKAGES)' > "$$(.venv/sacroml/bin/python -c '$(PRINT_PACKAGES)')/shared.pth"
	.venv/sacroml/bin/pip install --quiet sacroml==2.0.1
	touch $@

bench: install mlserver sacroml
	$(BIN)/pip install --quiet adversarial-robustness-toolbox==1.20.1 foolbox==3.3.4
	PYTHONPATH=tests $(BIN)/python -m benchmarks $(BENCH)

stubs: install
	$(BIN)/python -m grpc_tools.protoc --proto_path=proto --python_out=$(STUBS) \
		--pyi_out=$(STUBS) --grpc_python_out=$(STUBS) proto/leakgauge_proto/prediction.proto
	$(BIN)/python -m grpc_tools.protoc --proto_path=proto \
		--descriptor_set_out=$(STUBS)/leakgauge_proto/inference.binpb \
		proto/leakgauge_proto/inference.proto
