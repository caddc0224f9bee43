FROM python:3.14-slim-trixie AS base

FROM base AS install
# "[cuda]" adds the CUDA libraries, and "[training]" PyTorch.
ARG EXTRAS=""
WORKDIR /source
COPY . .
RUN python -m venv /opt/cxr-triage \
    && /opt/cxr-triage/bin/pip install --no-cache-dir --constraint constraints.txt ".$EXTRAS"

FROM base
RUN useradd --uid 10001 --home-dir /data --no-create-home triage && install --directory --owner triage /data
COPY --from=install /opt/cxr-triage /opt/cxr-triage
# COPY keeps the checkout's permissions, and under umask 027 those shut out the container's user.
COPY --chmod=644 docker/entrypoint.py docker/healthcheck.py /opt/cxr-triage/
# PyTorch asks for USER when the container runs under a number that has no name.
ENV PATH=/opt/cxr-triage/bin:$PATH CXR_TRIAGE_DATA_DIR=/data HOME=/data USER=triage ORT_DISABLE_TELEMETRY=1
# `check` is run without the options of `serve`, and must try the address that the listeners really use.
ENV CXR_TRIAGE_LISTENER_HOST=0.0.0.0
USER 10001
WORKDIR /data
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s CMD ["python", "/opt/cxr-triage/healthcheck.py", "8000"]
ENTRYPOINT ["python", "/opt/cxr-triage/entrypoint.py"]
CMD ["serve", "--host", "0.0.0.0", "--port", "8000"]
