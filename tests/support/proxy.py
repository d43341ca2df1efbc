"""Calling the gateway in this process, as a sandbox would."""

import json
import socket
import threading
from http.client import HTTPConnection

PATHS = {
    "messages": "/v1/messages",
    "responses": "/v1/responses",
    "chat": "/chat/completions",
    "gemini": "/v1beta/models/m:streamGenerateContent?alt=sse",
}


def post(proxy, path, key=None, **body):
    connection = HTTPConnection("gateway")
    connection.sock, theirs = socket.socketpair()
    threading.Thread(target=proxy.serve, args=(theirs,), daemon=True).start()
    headers = {"x-api-key": key or proxy.ticket.placeholder}
    connection.request("POST", path, json.dumps({"model": "m", **body}), headers)
    return connection.getresponse()


def close(proxy):
    return proxy.ticket.close(threading.Event())
