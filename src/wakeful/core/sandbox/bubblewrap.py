"""The bubblewrap command line for a layout, on Linux."""

from __future__ import annotations

from pathlib import PurePath

from wakeful.core.sandbox.layout import Access, Layout, parents

# There is no --unshare-net: the command is started in the network namespace of its tick.
_ISOLATION = (
    *("--unshare-user", "--unshare-pid", "--unshare-ipc", "--unshare-uts", "--unshare-cgroup-try"),
    *("--cap-drop", "ALL", "--die-with-parent"),
    # Even without capabilities, root could write kernel settings in a writable /proc.
    *("--proc", "/proc", "--remount-ro", "/proc", "--dev", "/dev"),
)


def arguments(layout: Layout, *, temporary: str, cwd: str) -> list[str]:
    """Return the arguments that come before the command. `temporary` is mounted at /tmp."""
    access: dict[str, Access] = dict(layout.access)
    access |= dict.fromkeys(layout.pinned_folders(), "write")
    # A command could swap a folder in its /tmp for a link, and so redirect the next command's
    # mounts. A folder that is itself a mount point cannot be swapped.
    for path in (*layout.access, *layout.links):
        if (parts := PurePath(path).parts)[:2] == ("/", "tmp") and len(parts) > 3:
            access.setdefault(f"/tmp/{parts[2]}", "hidden")

    words, sealed = [*_ISOLATION, "--bind", temporary, "/tmp"], ["/"]
    for path, kind in Layout(access).outermost_first():
        match kind:
            case "write":
                words += ["--bind", path, path]
            case "read":
                words += ["--ro-bind-try", path, path]
            case "hidden_file":
                words += ["--ro-bind", "/dev/null", path]
            case "hidden":
                words += ["--tmpfs", path]
                sealed.append(path)
    for link, target in sorted(layout.links.items()):
        if layout.access_to(parents(link)[0]) not in ("read", "write"):
            words += ["--symlink", target, link]
    for path in sealed:
        words += ["--remount-ro", path]
    return [*words, "--chdir", cwd, "--"]
