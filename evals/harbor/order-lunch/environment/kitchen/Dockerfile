FROM python:3.12-slim
COPY server.py /server.py
CMD ["python3", "/server.py"]
