# Built from the repository's root. conda-forge supplies torch without CUDA's gigabytes.
FROM mambaorg/micromamba:2.3.2

RUN micromamba install --yes --name base --channel conda-forge \
        python=3.12 pip "pytorch-cpu>=2.9" "torchvision>=0.24=cpu*" \
    && micromamba clean --all --yes
ENV PATH=/opt/conda/bin:$PATH

COPY pyproject.toml README.md /source/
COPY attacker /source/attacker
COPY models /source/models
COPY proto /source/proto
COPY service /source/service
# Add others, such as xgboost or transformers, with --build-arg.
ARG EXTRAS=excel,lightgbm,onnx,redis,skops
RUN pip install --no-cache-dir "/source[$EXTRAS]"
COPY deploy/healthcheck.py /usr/local/bin/healthcheck.py

USER root
RUN install --directory --owner $MAMBA_USER /data
USER $MAMBA_USER
WORKDIR /data

EXPOSE 8080 50051 9464
HEALTHCHECK --interval=10s --timeout=5s --start-period=180s \
    CMD ["python", "/usr/local/bin/healthcheck.py", "127.0.0.1:50051"]
CMD ["leakgauge-service", "--help"]
