# One image for Airflow's services, the portal and the command line.
FROM python:3.14.8-slim-trixie AS base

FROM base AS build
RUN pip install --no-cache-dir uv==0.14.1
WORKDIR /source
COPY . .
RUN uv venv /opt/riskwatch \
    && uv pip install --python /opt/riskwatch --compile-bytecode --no-cache \
        --constraint requirements.lock ".[celery,s3,sftp]" \
    && cp -r /opt/riskwatch/lib/python3.*/site-packages/monitoring/shipped/dags /opt/riskwatch/dags

FROM base
# curl is for health checks, the fonts for PDF reports, and OpenMP for boosted models.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends curl fonts-liberation libgomp1 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 50000 --no-create-home riskwatch \
    && install --directory --owner riskwatch --mode 700 /workspace
COPY --from=build /opt/riskwatch /opt/riskwatch
# Compose runs as whoever owns the workspace, and that user has no account or home in here.
ENV PATH=/opt/riskwatch/bin:$PATH HOME=/tmp USER=riskwatch RISKWATCH_WORKSPACE=/workspace
USER 50000
WORKDIR /workspace
CMD ["riskwatch", "--help"]
