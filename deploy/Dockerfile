# The image that `hangwatch inject --image` names. From the top of the checkout:
#
#   docker build -f deploy/Dockerfile -t REGISTRY/hangwatch:TAG .
FROM python:3.11-slim-bookworm AS build
COPY pyproject.toml README.md /source/
COPY hangwatch /source/hangwatch
RUN pip install --no-cache-dir /source && python -m hangwatch.kubernetes.runtime /opt/hangwatch

FROM busybox:1.36
COPY --from=build /opt/hangwatch /opt/hangwatch
USER 65534
ENTRYPOINT ["/opt/hangwatch/bin/python", "-m", "hangwatch"]
