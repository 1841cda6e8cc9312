# From the repository's root:
#   docker build -f deploy/Dockerfile --target cpu -t tinywatch:0.1.0-cpu .
#   docker build -f deploy/Dockerfile --target cuda -t tinywatch:0.1.0-cuda .

FROM python:3.11.16-slim-bookworm AS base
RUN apt-get update \
    && apt-get install -y --no-install-recommends redis-server \
    && rm -rf /var/lib/apt/lists/*
# KubeRay starts Ray itself. With these settings and this file in its home, Ray reports no usage
# and asks no cloud's metadata address.
ENV RAY_USAGE_STATS_ENABLED=0
ENV RAY_USAGE_STATS_REPORT_URL=disabled:
ENV HOME=/home/tinywatch
RUN useradd --uid 10001 --create-home tinywatch \
    && echo '{}' > /home/tinywatch/ray_bootstrap_config.yaml
ENV PIP_NO_CACHE_DIR=1
COPY constraints.txt /src/
WORKDIR /home/tinywatch
ENTRYPOINT ["tinywatch"]
CMD ["serve"]

# PyPI's PyTorch brings CUDA's libraries, so the host needs only NVIDIA's driver and its toolkit
# for containers. ray[default] has the autoscaler's and the job server's parts.
FROM base AS cuda
# `video` is NVDEC.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility,video
RUN pip install --constraint /src/constraints.txt torch torchvision 'ray[default]'
COPY . /src
RUN pip install --constraint /src/constraints.txt /src
USER 10001

# PyTorch's index has only some versions of what torch needs, so those come from PyPI.
FROM base AS cpu
RUN pip install --constraint /src/constraints.txt --no-deps torch torchvision \
        --index-url https://download.pytorch.org/whl/cpu \
    && pip install --constraint /src/constraints.txt torch torchvision 'ray[default]'
COPY . /src
RUN pip install --constraint /src/constraints.txt /src
USER 10001
