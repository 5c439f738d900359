"""The hosts that `--net` names, and the connections that they allow."""

from __future__ import annotations

import ipaddress
import re
from collections.abc import Iterable
from urllib.parse import urlsplit

from msgspec import Struct

from wakeful.core.errors import UsageError

_WEB_PORTS = (80, 443)
_NAME = re.compile(r"(\*\.)?[a-z0-9_-]+(\.[a-z0-9_-]+)*")
_LOOPBACK = ("localhost", "127.0.0.1")
_NAT64 = ipaddress.ip_network("64:ff9b::/96")
# Set aside for protocols, one of them a cloud's metadata service. Older Pythons call it global.
_PROTOCOL_BLOCK = ipaddress.ip_network("192.0.0.0/24")


class Host(Struct, frozen=True):
    """A name, `*.` and a domain, or an address. Without a port, it means ports 80 and 443."""

    name: str
    port: int | None = None

    @classmethod
    def parse(cls, text: str) -> Host:
        """Read `HOST`, `HOST:PORT` or a URL without a path. Raises UsageError."""
        written = text.strip()
        try:
            url = urlsplit(written if "://" in written else f"//{written}")
            name, port = normal_name(url.hostname or ""), url.port
            is_bare = url.path in ("", "/") and not (url.query or url.fragment or "@" in url.netloc)
            if is_bare and port != 0 and (_NAME.fullmatch(name) or ipaddress.ip_address(name)):
                return cls(name, port)
        except ValueError:
            pass  # explained below
        raise UsageError(
            "it must be one host with no path, such as pypi.org, *.github.com or localhost:5432."
        )

    def __str__(self) -> str:
        name = f"[{self.name}]" if ":" in self.name else self.name
        return f"{name}:{self.port}" if self.port else name

    def covers(self, name: str, port: int) -> bool:
        if port not in ((self.port,) if self.port else _WEB_PORTS):
            return False
        return name.endswith(self.name[1:]) if self.name.startswith("*.") else name == self.name


def normal_name(name: str) -> str:
    """Return a host's name in lower-case ASCII, without a final dot. Raises ValueError."""
    return name.removesuffix(".").encode("idna").decode().lower()


def allows(net: Iterable[str], name: str, port: int) -> bool:
    """Return whether one of the hosts in `net` covers this name and port."""
    try:
        name = normal_name(name)
    except ValueError:
        return False
    return any(Host.parse(each).covers(name, port) for each in net)


def names_exactly(net: Iterable[str], name: str, port: int) -> bool:
    """Return whether a host in `net` without a wildcard covers this name and port.

    Only such a host may have a private address.
    """
    return allows([each for each in net if "*" not in each], name, port)


def loopback_ports(net: Iterable[str]) -> dict[int, Host]:
    """Return the ports of this machine's own loopback that `net` names, each with its host."""
    return {
        port: Host(host.name, port)
        for host in map(Host.parse, net)
        if host.name in _LOOPBACK
        for port in ((host.port,) if host.port else _WEB_PORTS)
    }


def is_public(address: str) -> bool:
    """Return False for loopback, private, link-local and the like, also when wrapped in IPv6."""
    ip = ipaddress.ip_address(address)
    if isinstance(ip, ipaddress.IPv6Address):
        translated = ipaddress.IPv4Address(ip.packed[-4:]) if ip in _NAT64 else None
        if wrapped := ip.ipv4_mapped or ip.sixtofour or translated:
            return is_public(str(wrapped))
        if ip.is_site_local:
            return False
    return ip.is_global and not (ip.is_multicast or ip.is_reserved or ip in _PROTOCOL_BLOCK)


def refusal(name: str, port: int) -> str:
    """Return the message for a connection that no host covers."""
    wanted = Host(name, None if port in _WEB_PORTS else port)
    return f"The sandbox cannot reach {wanted}. Only the user can allow it, with --net {wanted}."
