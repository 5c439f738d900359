"""Which proxy a request goes through. Every HTTP client that Wakeful makes asks here.

The rule is that of `requests`, because Apprise sends with it and takes no other client.
"""

from __future__ import annotations

import os
from functools import lru_cache
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from wakeful.core.errors import UsageError

_SCHEMES = ("http", "https", "socks5", "socks5h")


class Proxy(NamedTuple):
    url: str  # may hold a password, so messages show `source`
    source: str  # the variable that names it

    @property
    def is_socks(self) -> bool:
        return self.url.startswith("socks")


def configured() -> dict[str, str]:
    """Return the proxies that are set, unchecked, under the keys `http`, `https` and `all`."""
    from urllib.request import getproxies

    found = getproxies()
    keys = () if found.get("no") == "*" else ("http", "https", "all")
    return {key: found[key] for key in keys if key in found}


def proxy_for(url: str) -> Proxy | None:
    """Return the proxy for a URL, or None to connect directly.

    Raises UsageError, naming the variable, if the one that applies cannot be used.
    """
    proxies, scheme = configured(), urlsplit(url).scheme
    key = scheme if scheme in proxies else "all"
    if key not in proxies:
        return None
    from requests.utils import should_bypass_proxies

    return None if should_bypass_proxies(url, None) else parse_proxy(key, proxies[key])


def parse_proxy(key: str, value: str) -> Proxy:
    """Return the proxy for an item of `configured()`, or raise UsageError naming its variable."""
    names = (f"{key}_proxy", f"{key.upper()}_PROXY")
    source = next((name for name in names if os.environ.get(name)), "the system's proxy setting")
    scheme, _, rest = value.strip().partition("://") if "://" in value else ("http", "", value)
    url = f"{scheme.lower()}://{rest.strip()}"
    try:
        parts = urlsplit(url)
        is_valid = parts.hostname and parts.port != 0 and not parts.path.strip("/")
    except ValueError:
        is_valid = False
    if not is_valid or " " in url:
        raise UsageError(f"{source} is not a proxy's URL. Write it like http://HOST:PORT.")
    if parts.scheme not in _SCHEMES:
        raise UsageError(
            f"{source} starts with {parts.scheme}://, which cannot be used. "
            "Write socks5h:// for a SOCKS 5 proxy, or http:// for an HTTP proxy."
        )
    default_port = ":1080" if parts.scheme.startswith("socks") and not parts.port else ""
    return Proxy(f"{parts.scheme}://{parts.netloc}{default_port}", source)


def proxy_problems() -> list[str]:
    """Return a message for each proxy variable that some URL would use, and that is unusable."""
    proxies, problems = configured(), []
    if {"http", "https"} <= proxies.keys():
        proxies.pop("all", None)
    for key, value in proxies.items():
        try:
            parse_proxy(key, value)
        except UsageError as error:
            problems.append(str(error))
    return problems


def through(url: str) -> str:
    """Return words that name a URL's proxy, to follow a connection error. Empty without one."""
    try:
        proxy = proxy_for(url)
    except ValueError:  # then the error being described already says what is wrong
        return ""
    return f", through the proxy in {proxy.source}" if proxy else ""


def httpx_options(proxy: Proxy | None) -> dict[str, Any]:
    """Return the arguments that make an httpx2 client or transport use this proxy and no other."""
    # Without `trust_env` httpx2 would also ignore SSL_CERT_FILE, so the context is made here.
    verify = _tls_context(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))
    return {"proxy": proxy.url if proxy else None, "trust_env": False, "verify": verify}


@lru_cache(maxsize=1)
def _tls_context(*variables: str | None) -> object:
    """Return the context for these values of the variables. Loading certificates is slow."""
    import httpx2

    return httpx2.create_ssl_context()
