# From the root of a clone: docker build --file launch/Dockerfile --tag fewshot-jax .
# JAX's wheels bring CUDA and cuDNN, and the host gives the driver, so the base needs neither.
FROM python:3.12-slim

ENV UV_PYTHON=3.12 UV_PROJECT_ENVIRONMENT=/opt/venv UV_NO_CACHE=1 UV_COMPILE_BYTECODE=1
RUN python -m pip install --no-cache-dir uv

# cuda is CUDA 12. --build-arg EXTRA=cuda13 gives CUDA 13, which needs a newer driver.
ARG EXTRA=cuda

# The dependencies have their own layer, so that a change to the code does not fetch CUDA again.
WORKDIR /opt/fewshot-jax
COPY pyproject.toml uv.lock ./
RUN uv sync --locked --no-dev --extra "$EXTRA" --no-install-project

COPY README.md LICENSE ./
COPY configs configs
COPY fewshot_jax fewshot_jax
COPY hsnet_jax hsnet_jax
COPY taft_jax taft_jax
COPY vat_jax vat_jax
RUN uv sync --locked --no-dev --extra "$EXTRA" --no-editable

# Data, runs and caches are all under /workspace, so one mount keeps them, under any --user.
WORKDIR /workspace
ENV PATH=/opt/venv/bin:$PATH HOME=/workspace PYTHONUNBUFFERED=1
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
CMD ["fewshot", "--help"]
