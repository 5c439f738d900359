"""Which environment variables a sandboxed command gets."""

from __future__ import annotations

import re
from collections.abc import Mapping

# A secret can have any name, so only variables that are known to describe the toolchain pass.
_TOOLCHAIN = re.compile(
    r"PATH|LANG|LANGUAGE|LC_\w+|TZ|TERM|USER|LOGNAME|CI|NO_COLOR|SOURCE_DATE_EPOCH"
    r"|WAKEFUL_(TICK|REPOSITORY|WORKTREE)"
    r"|EDITOR|VISUAL|GIT_(EDITOR|SEQUENCE_EDITOR|TERMINAL_PROMPT)"
    r"|VIRTUAL_ENV|PYTHON\w+|PYTEST_ADDOPTS|PYENV_(ROOT|VERSION)|CONDA_PREFIX"
    r"|(PIP|UV)_(EXTRA_)?INDEX_URL|NPM_CONFIG_REGISTRY|NODE_(ENV|PATH|OPTIONS|EXTRA_CA_CERTS)"
    r"|GO(ROOT|FLAGS|PROXY)|JAVA_HOME|RUSTUP_(HOME|TOOLCHAIN)|RBENV_(ROOT|VERSION)|DOTNET_ROOT"
    r"|CC|CXX|(C|CPP|CXX|LD|RUST)FLAGS|LD_LIBRARY_PATH|PKG_CONFIG_PATH"
    r"|SSL_CERT_(FILE|DIR)|(REQUESTS|CURL)_CA_BUNDLE"
)
_OF_OUTSIDE_AGENTS = re.compile(r"(ANTHROPIC|CLAUDE_CODE|OPENAI|CODEX|GEMINI)_\w+|GOOGLE_API_KEY")
_LOGIN_IN_URL = re.compile(r"://[^/\s]*@")
_REFERENCE = re.compile(r"\$\{?([A-Za-z_]\w*)")
# These choose code for the dynamic loader, so the programs that set the sandbox up never get them.
LOADER = re.compile(r"(LD|DYLD)_\w+|GCONV_PATH|LOCPATH|BASH_ENV|ENV")
_LOOPBACK = "localhost,127.0.0.1,::1"


def passed_on(env: Mapping[str, str], *, command: str = "", keys: bool = False) -> dict[str, str]:
    """Return the variables that enter the sandbox.

    Args:
        command: A command that the user wrote. The variables that it refers to pass as well.
        keys: Also pass the keys and settings of coding agents.
    """
    named = set(_REFERENCE.findall(command))
    return {
        name: value
        for name, value in env.items()
        if name in named
        or (keys and _OF_OUTSIDE_AGENTS.fullmatch(name))
        or (_TOOLCHAIN.fullmatch(name.upper()) and not _LOGIN_IN_URL.search(value))
    }


def own(temporary: str, proxy_port: int | None) -> dict[str, str]:
    """Return the variables that point to the sandbox's own folders and proxy."""
    env = {"HOME": f"{temporary}/home", "TMPDIR": temporary, "GIT_OPTIONAL_LOCKS": "0"}
    if proxy_port is None:
        return env
    url = f"http://127.0.0.1:{proxy_port}"
    proxies = {"http_proxy": url, "https_proxy": url, "no_proxy": _LOOPBACK}
    upper = {name.upper(): value for name, value in proxies.items()}
    return env | proxies | upper | {"NODE_USE_ENV_PROXY": "1"}
