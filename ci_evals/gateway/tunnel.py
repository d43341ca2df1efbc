"""`allow_hosts`: a proxy to the hosts that an eval names, and to no other."""

import ipaddress
import socket
from base64 import b64encode
from collections.abc import Callable, Sequence
from contextlib import suppress
from http.client import HTTPConnection
from urllib.parse import unquote, urlsplit

import requests

from ci_evals.gateway.routing import RefusedRequest

ALLOW_ALL = "*:*"
"""The rule that allows any host and port, for a Harbor task with a public network."""

_LOOPBACK = ("127.0.0.1", "localhost", ".localhost", "0.0.0.0", "::1")
_WEB_PORTS = (80, 443)
_CONNECT_SECONDS = 20


def proxy_environment(port: int, inside: Sequence[str] = ()) -> dict[str, str]:
    """The variables that send a sandbox's traffic to the proxy, except for the names `inside`."""
    url, local = f"http://127.0.0.1:{port}", ",".join([*_LOOPBACK, *inside])
    lower = {"http_proxy": url, "https_proxy": url, "no_proxy": local}
    upper = {name.upper(): value for name, value in lower.items()}
    return lower | upper | {"NODE_USE_ENV_PROXY": "1"}


def matching_rule(allow_hosts: Sequence[str], host: str, port: int) -> str | None:
    """The rule that lets a connection through, if any. `*` stands for any host, or any port."""
    host = host.lower()
    for rule in sorted(allow_hosts, key=lambda each: each.startswith("*")):
        name, _, rule_port = rule.partition(":")
        port_fits = rule_port == "*" or port in ([int(rule_port)] if rule_port else _WEB_PORTS)
        if port_fits and (host.endswith(name[1:]) if name.startswith("*") else host == name):
            return rule
    return None


def connect(allow_hosts: Sequence[str], host: str, port: int) -> socket.socket:
    """A connection to an allowed host, through this machine's own proxy if it has one."""
    rule = matching_rule(allow_hosts, host, port)
    if rule is None:
        raise RefusedRequest(403, f"{host}:{port} is not in this eval's `allow_hosts`.")
    if proxy := requests.utils.get_environ_proxies(f"https://{host}:{port}").get("https"):
        return _connect_through_proxy(proxy, host, port)
    if rule.startswith("*"):
        # Whoever owns a subdomain chooses its address, so it mustn't lead into this network.
        addresses = [str(each[4][0]) for each in socket.getaddrinfo(host, port)]
        if not all(_may_reach(rule, each) for each in addresses):
            raise RefusedRequest(
                403, f"{host} is a private address. Name it in full in `allow_hosts`."
            )
        host = min(addresses, key=lambda each: ":" in each)
    return socket.create_connection((host, port), _CONNECT_SECONDS)


def _may_reach(rule: str, address: str) -> bool:
    """Whether a wildcard rule may lead to this IP address."""
    parsed = ipaddress.ip_address(address)
    if rule == ALLOW_ALL:
        # As from a container with an open network, which can't reach the host's loopback either.
        return not (parsed.is_loopback or parsed.is_link_local or parsed.is_unspecified)
    return parsed.is_global


def _connect_through_proxy(proxy: str, host: str, port: int) -> socket.socket:
    parts = urlsplit(proxy if "://" in proxy else f"http://{proxy}")
    login = unquote(f"{parts.username}:{parts.password or ''}").encode()
    headers = {"Proxy-Authorization": f"Basic {b64encode(login).decode()}"}
    connection = HTTPConnection(parts.hostname or "", parts.port, timeout=_CONNECT_SECONDS)
    connection.set_tunnel(host, port, headers if parts.username else {})
    connection.connect()
    assert isinstance(connection.sock, socket.socket)
    return connection.sock


def pump(read: Callable[[int], bytes], target: socket.socket) -> None:
    """Copies bytes from `read` to `target` until either side closes."""
    with suppress(OSError, ValueError):
        while chunk := read(1 << 16):
            target.sendall(chunk)
    with suppress(OSError):
        target.shutdown(socket.SHUT_WR)
