# Build from the top of the repository: docker build -f deploy/Dockerfile -t berth:0.2.0 .
FROM python:3.11-slim AS build
COPY . /src
RUN python -m venv /opt/berth && /opt/berth/bin/pip install --no-cache-dir /src

FROM python:3.11-slim AS base
COPY --from=build /opt/berth /opt/berth
ENV PATH=/opt/berth/bin:$PATH PYTHONUNBUFFERED=1
RUN groupadd --gid 65532 berth && useradd --uid 65532 --gid 65532 --create-home berth \
    && install -d -o berth /stack
# In numbers, so that a kubelet can verify runAsNonRoot in a pod that names no user.
USER 65532:65532
ENTRYPOINT ["berth"]

# The local cluster of docker-compose.yml, with its programs already fetched.
FROM base AS cluster
RUN python -c "from berth.localstack.tools import conda_tool; conda_tool('etcd'); conda_tool('kube-apiserver')"
CMD ["stack", "cluster"]

FROM base AS berth
CMD ["run"]
