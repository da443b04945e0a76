FROM python:3.13-slim
COPY --chown=65532:65532 *.py /app/
ENV PYTHONUNBUFFERED=1 PYTHONDONTWRITEBYTECODE=1
# The fetcher's user, who owns the function's code, Secrets and ConfigMaps.
USER 65532:65532
EXPOSE 8888
ENTRYPOINT ["python3", "/app/server.py"]
