services:
  main:
    depends_on:
      kitchen:
        condition: service_healthy
  kitchen:
    build: ./kitchen
    healthcheck:
      test: ["CMD", "python3", "-c", "import socket; socket.create_connection(('localhost', 8000))"]
      interval: 2s
      retries: 30
