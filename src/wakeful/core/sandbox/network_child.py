"""Runs in a new network namespace, and hands it to the worker over standard input, a socket.

It sends the user and network namespaces, and then a listener for each port in its arguments.
It imports only the standard library, to start quickly.
"""

import os
import socket
import sys


def main() -> None:
    namespaces = [os.open(f"/proc/self/ns/{kind}", os.O_RDONLY) for kind in ("user", "net")]
    listeners = [socket.create_server(("127.0.0.1", int(port))) for port in sys.argv[1:]]
    descriptors = [*namespaces, *(each.fileno() for each in listeners)]
    socket.send_fds(socket.socket(fileno=0), [b"."], descriptors)


if __name__ == "__main__":
    main()
