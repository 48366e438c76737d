# The stages' images. Build them from the repository's root, as `make image` does.

# TFX 1.21's own wheels need glibc 2.39 or later.
ARG BASE=python:3.13-slim-trixie
ARG BEAM_SDK=apache/beam_python3.13_sdk:2.78.0

# The compiler, the installer and the wheels stay here. Later stages only mount them.
FROM ${BASE} AS compiling
# A base with Debian's own Python also lacks its headers.
RUN apt-get update -qq \
    && apt-get install -y -qq --no-install-recommends g++ $(test -x /usr/local/bin/python3 || echo python3-dev) \
    && rm -rf /var/lib/apt/lists/*
COPY docker/with-ca /tools/
COPY requirements.txt /tools/
# pyfarmhash is the one library without a wheel.
RUN --mount=type=secret,id=ca python3 -m venv /tmp/venv \
    && /tools/with-ca /tmp/venv/bin/pip install --quiet uv && cp /tmp/venv/bin/uv /tools/ \
    && /tools/with-ca /tmp/venv/bin/pip wheel --quiet --no-deps --wheel-dir /tools \
        "$(grep '^pyfarmhash==' /tools/requirements.txt)"

FROM compiling AS packaging
COPY pyproject.toml README.md /source/
COPY components /source/components
COPY cropline /source/cropline
COPY pipelines /source/pipelines
RUN --mount=type=secret,id=ca /tools/with-ca /tools/uv build --quiet --no-config --wheel --out-dir /wheel /source

# Stages without a step, since Podman 4 mounts one that came from its cache without its last layers.
FROM compiling AS tools
FROM packaging AS wheel

FROM ${BASE} AS runtime
RUN --mount=from=tools,source=/tools,target=/tools --mount=type=secret,id=ca python3 -m venv /opt/cropline \
    && /tools/with-ca /tools/uv pip install --quiet --no-cache --python /opt/cropline --compile-bytecode \
        --no-deps -r /tools/requirements.txt /tools/pyfarmhash-*.whl
# HOME and USER let any user id run it. /code is where a recipe finds your own model code.
ENV PATH=/opt/cropline/bin:$PATH HOME=/tmp USER=cropline PYTHONUNBUFFERED=1
WORKDIR /code
CMD ["cropline", "--help"]

FROM runtime AS cpu
RUN --mount=from=wheel,source=/wheel,target=/wheel pip install --quiet --no-index --no-deps --no-cache-dir /wheel/*.whl
USER 1000:1000

FROM runtime AS gpu
COPY requirements-gpu.txt /opt/cropline/
# The node gives the driver. These are the libraries and the assembler that TensorFlow loads.
RUN --mount=from=tools,source=/tools,target=/tools --mount=type=secret,id=ca \
    /tools/with-ca /tools/uv pip install --quiet --no-cache --python /opt/cropline --no-deps \
        -r /opt/cropline/requirements-gpu.txt \
    && ln -s /opt/cropline/lib/python3*/site-packages/nvidia /opt/nvidia \
    && ls -d /opt/nvidia/*/lib > /etc/ld.so.conf.d/cuda.conf && ldconfig
ENV PATH=$PATH:/opt/nvidia/cuda_nvcc/bin:/usr/local/nvidia/bin \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    XLA_FLAGS=--xla_gpu_cuda_data_dir=/opt/nvidia/cuda_nvcc \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
RUN --mount=from=wheel,source=/wheel,target=/wheel pip install --quiet --no-index --no-deps --no-cache-dir /wheel/*.whl
USER 1000:1000

# Only `cropline serve` and `predict`, for a model of images. It has no TensorFlow.
FROM ${BASE} AS serve
COPY requirements-serve.txt /opt/cropline/
RUN --mount=from=tools,source=/tools,target=/tools --mount=type=secret,id=ca python3 -m venv /opt/cropline \
    && /tools/with-ca /tools/uv pip install --quiet --no-cache --python /opt/cropline --compile-bytecode \
        --no-deps -r /opt/cropline/requirements-serve.txt
ENV PATH=/opt/cropline/bin:$PATH HOME=/tmp USER=cropline PYTHONUNBUFFERED=1
RUN --mount=from=wheel,source=/wheel,target=/wheel pip install --quiet --no-index --no-deps --no-cache-dir /wheel/*.whl
USER 1000:1000
CMD ["cropline", "serve", "--help"]

# For runners that start the worker's container themselves, as Dataflow does. BEAM_SDK must have
# the Python version of BASE, and the Beam version of requirements.txt.
FROM ${BEAM_SDK} AS beam-sdk
FROM cpu AS beam
COPY --from=beam-sdk /opt/apache/beam /opt/apache/beam
ENV RUN_PYTHON_SDK_IN_DEFAULT_ENVIRONMENT=1
# Dataflow's boot program writes to folders that belong to root.
USER 0:0
ENTRYPOINT ["/opt/apache/beam/boot"]

# The default target.
FROM cpu
