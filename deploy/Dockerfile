# From the project's root: docker build -f deploy/Dockerfile -t rota .
FROM python:3.13-slim
COPY pyproject.toml constraints.txt README.md /source/
COPY src /source/src
RUN pip install --no-cache-dir --constraint /source/constraints.txt '/source[kube,postgres]' \
    && rm -r /source \
    && useradd --uid 1000 rota
USER 1000
ENV ROTA_HOME=/data/rota
ENTRYPOINT ["rota"]
CMD ["kube"]
