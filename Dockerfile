FROM python:3.11-slim

WORKDIR /app
COPY . .
RUN pip install --no-cache-dir --constraint constraints.txt --editable . \
    && useradd --create-home rejoinder
USER rejoinder
# Made here so that a volume mounted on it belongs to this user.
RUN mkdir /home/rejoinder/.cache

EXPOSE 8000
# The first start downloads a backbone.
HEALTHCHECK --start-period=10m CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/health')"]
# Inside the container it must listen on every address; `docker run -p` decides who reaches it.
ENTRYPOINT ["python", "-m", "server", "--host", "0.0.0.0"]
