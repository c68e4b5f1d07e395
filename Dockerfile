FROM python:3.12-slim AS build
COPY . /source
RUN python -m venv /opt/dispatch \
 && /opt/dispatch/bin/pip install --no-cache-dir /source

FROM python:3.12-slim
COPY --from=build /opt/dispatch /opt/dispatch
ENV PATH=/opt/dispatch/bin:$PATH
USER 65534:65534
ENTRYPOINT ["dispatch-operator"]
CMD ["run"]
