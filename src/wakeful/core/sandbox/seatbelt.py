"""The `sandbox-exec` profile for a layout, on macOS."""

from __future__ import annotations

from collections.abc import Iterable

from wakeful.core.sandbox.layout import Layout

# Of two rules that match, the later one counts.
_BASE = """\
(version 1)
(deny default)
(allow process-exec process-fork)
(allow signal process-info* (target same-sandbox))
(allow sysctl-read)
(allow ipc-posix-sem ipc-posix-shm)
(allow mach-lookup
  (global-name "com.apple.system.opendirectoryd.libinfo")
  (global-name "com.apple.system.logger"))
(allow file-read-metadata)
(allow file-read* (literal "/") (literal "/dev/random") (literal "/dev/urandom"))
(allow file-read* file-write-data (literal "/dev/null") (literal "/dev/zero") (subpath "/dev/fd"))
"""


def profile(layout: Layout, *, temporary: str, ports: Iterable[int]) -> str:
    """Return the `sandbox-exec` profile. It allows connections to the loopback `ports`."""
    rules = []
    for path, access in Layout({**layout.access, temporary: "write"}).outermost_first():
        where = f"(subpath {_quoted(path)})"
        match access:
            case "write":
                rules += [f"(allow file-read* file-write* {where})"]
            case "read":
                rules += [f"(allow file-read* {where})", f"(deny file-write* {where})"]
            case "hidden" | "hidden_file":
                rules += [f"(deny file-read-data file-write* {where})"]
    rules += [f"(deny file-write-unlink (literal {_quoted(p)}))" for p in layout.pinned_folders()]
    rules += [f'(allow network-outbound (remote ip "localhost:{port}"))' for port in ports]
    return _BASE + "".join(f"{rule}\n" for rule in rules)


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'
