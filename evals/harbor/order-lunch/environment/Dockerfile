FROM python:3.12-slim
COPY lunch.py /usr/local/bin/lunch
RUN chmod +x /usr/local/bin/lunch
WORKDIR /app
