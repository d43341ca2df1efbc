"""The first process of a bubblewrap or host sandbox: it starts commands and stops them all.

Each request is one byte on the control socket, with a reply socket and any other descriptors
attached. When the control socket closes, however the host ended, everything is stopped.
"""

# `signal` and `socket` would take longer to load than all the rest of a sandbox's start.
import _signal as signal  # type: ignore[import-not-found]
import _socket
import contextlib
import ctypes
import marshal
import os
import select
import sys
import time

PR_SET_DUMPABLE, PR_SET_CHILD_SUBREAPER = 4, 36
ISOLATED = os.getpid() == 1 and sys.argv[2:3] == ["isolated"]
LINUX = sys.platform == "linux"
WATCH_SECONDS = 0.2
# The reply socket and three streams.
DESCRIPTOR_BYTES = 4 * ctypes.sizeof(ctypes.c_int)

waiting: dict[int, int] = {}
"""The reply socket of each command that is under way."""


def spawn(reply: int, streams: list[int]) -> None:
    with open(reply, "rb", closefd=False) as request:
        script, env = marshal.load(request)
    try:
        pid = os.posix_spawn(
            "/bin/sh",
            ["sh", "-c", script],
            env,
            file_actions=[(os.POSIX_SPAWN_DUP2, fd, at) for at, fd in enumerate(streams)],
            setpgroup=0,
            setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),
        )
        waiting[pid] = reply
    except (OSError, ValueError) as error:
        os.write(streams[2], str(error).encode())
        answer(reply, 126)


def answer(reply: int, code: int) -> None:
    with contextlib.suppress(OSError):
        os.write(reply, b"%d" % code)
    os.close(reply)


def reap() -> bool:
    """Whether any child is left."""
    while True:
        try:
            pid, status = os.waitpid(-1, os.WNOHANG)
        except ChildProcessError:
            return False
        if pid == 0:
            return True
        if pid in waiting:
            code = os.waitstatus_to_exitcode(status)
            answer(waiting.pop(pid), code if code >= 0 else 128 - code)


def processes() -> dict[int, list[bytes]]:
    """The fields of /proc/<pid>/stat that follow the name."""
    found = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError), open(f"/proc/{name}/stat", "rb") as stat:
            found[int(name)] = stat.read().rpartition(b")")[2].split()
    return found


def stop_all() -> None:
    while reap():
        if ISOLATED:
            targets = [-1]
        elif LINUX:
            # Orphans become this process's children, so each round reaches one level deeper.
            me = b"%d" % os.getpid()
            targets = [pid for pid, fields in processes().items() if fields[1:2] == [me]]
        else:
            targets = [-pid for pid in waiting]
        for target in targets:
            with contextlib.suppress(OSError):
                os.kill(target, signal.SIGKILL)
        time.sleep(0.002)


def enforce(memory: int, most: int) -> None:
    """Kills processes that are over the limits, since bubblewrap has no control group to do so."""
    pages = {pid: int(fields[21]) for pid, fields in processes().items() if fields and pid != 1}
    if len(pages) > most:
        stop_all()
    elif sum(pages.values()) * os.sysconf("SC_PAGE_SIZE") > memory:
        with contextlib.suppress(OSError):
            os.kill(max(pages, key=pages.__getitem__), signal.SIGKILL)


def lend_listener(reply: int) -> None:
    import socket

    # The same port in every trial if it is free, since agents see it in their variables.
    for port in (*range(28417, 28481), 0):
        with contextlib.suppress(OSError):
            listener = socket.create_server(("127.0.0.1", port), backlog=128)
            break
    with socket.socket(fileno=reply) as host, listener:
        socket.send_fds(host, [b"l"], [listener.fileno()])
        # On macOS, the listener must stay open until it has arrived. The host then hangs up.
        with contextlib.suppress(OSError):
            host.recv(1)


def handle(kind: bytes, reply: int, streams: list[int]) -> None:
    # The host holds its own copy of the socket until it reads this.
    with contextlib.suppress(OSError):
        os.write(reply, b".")
    if kind == b"x":
        spawn(reply, streams)
    elif kind == b"l":
        lend_listener(reply)
    else:
        stop_all()
        answer(reply, 0)


def main() -> None:
    """Serves requests on the control socket until it closes."""
    control = _socket.socket(fileno=int(sys.argv[1]))
    os.set_inheritable(control.fileno(), False)
    if LINUX:
        prctl = ctypes.CDLL(None).prctl
        prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        # Commands run as the same user, and must not reach these sockets through /proc.
        prctl(PR_SET_DUMPABLE, 0, 0, 0, 0)
    # The kernel shields a namespace's first process from signals that it has no handler for.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    woken, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    next_look = time.monotonic() + WATCH_SECONDS
    while True:
        ready = select.select([control.fileno(), woken], [], [], WATCH_SECONDS)[0]
        if woken in ready:
            os.read(woken, 4096)
        reap()
        if ISOLATED and time.monotonic() > next_look:
            enforce(int(sys.argv[3]), int(sys.argv[4]))
            next_look = time.monotonic() + WATCH_SECONDS
        if control.fileno() in ready:
            kind, attached, _, _ = control.recvmsg(1, _socket.CMSG_LEN(DESCRIPTOR_BYTES))
            if not kind:
                return
            descriptors = memoryview(attached[0][2]).cast("i").tolist()
            for each in descriptors:
                os.set_inheritable(each, False)
            handle(kind, descriptors[0], descriptors[1:])
            for each in descriptors[1:]:
                os.close(each)


if __name__ == "__main__":
    try:
        main()
    finally:
        stop_all()
