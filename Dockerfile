# The service, with the default checkpoints. See docs/reference/install.md.
FROM python:3.11-slim

# LightGBM needs OpenMP.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends libgomp1 \
    && rm -r /var/lib/apt/lists/*

COPY pyproject.toml constraints.txt README.md LICENSE /source/
COPY memesift /source/memesift
RUN pip install --no-cache-dir --constraint /source/constraints.txt '/source[serve]'

ENV HF_HOME=/checkpoints
RUN memesift fetch && chmod -R a+rX /checkpoints && useradd --create-home memesift
ENV HF_HUB_OFFLINE=1

USER memesift
WORKDIR /data
EXPOSE 8000
HEALTHCHECK --start-period=2m CMD ["python", "-c", "import urllib.request as web; web.urlopen('http://127.0.0.1:8000/health')"]
# On any address but loopback, it starts only with MEMESIFT_TOKEN.
ENTRYPOINT ["memesift", "serve", "--host", "0.0.0.0", "--port", "8000"]
