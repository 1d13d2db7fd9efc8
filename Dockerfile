FROM python:3.14-slim AS base
COPY . /src
RUN pip install --no-cache-dir --constraint /src/constraints.txt /src \
    && useradd --create-home --uid 1000 rejoinder \
    && install --directory --owner rejoinder /home/rejoinder/.cache
WORKDIR /home/rejoinder
# For the backbones, so that they download once.
VOLUME /home/rejoinder/.cache
EXPOSE 8000
HEALTHCHECK --start-period=10m CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/health')"]
# Inside the container it must listen on every address; `docker run -p` decides who reaches it.
ENTRYPOINT ["rejoinder", "serve", "--host", "0.0.0.0"]

# The CUDA libraries come from pip, and the driver from `docker run --gpus all`.
FROM base AS cuda
RUN pip install --no-cache-dir --constraint /src/constraints.txt "/src[gpu]"
USER 1000
CMD ["--device", "cuda"]

FROM base AS cpu
USER 1000
CMD ["--device", "cpu"]
