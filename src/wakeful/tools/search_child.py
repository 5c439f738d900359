"""The child process of `search_files`. It imports only the standard library, to start quickly."""

import json
import os
import re
import sys
from collections.abc import Iterator
from itertools import islice

_MAX_MATCHES = 200
_LONGEST_LINE = 1_000_000
_SHOWN = 200


def _without_links(name: str, flags: int) -> int:
    """Open a file, unless a link has been put on its path since the files were listed."""
    descriptor = os.open(name, flags | os.O_NOFOLLOW)
    opened = f"/proc/self/fd/{descriptor}"
    if os.path.lexists(opened) and os.readlink(opened) != os.path.abspath(name):
        os.close(descriptor)
        raise OSError(0, "It has moved")
    return descriptor


def _matches(pattern: re.Pattern[str], name: str) -> Iterator[str]:
    try:
        with open(name, "rb", opener=_without_links) as file:
            start = file.read(4096)
        encoding = json.detect_encoding(start)
        if "\0" in start.decode(encoding, "replace"):
            return
        with open(name, encoding=encoding, errors="replace", opener=_without_links) as text:
            number = 1
            while line := text.readline(_LONGEST_LINE):
                if match := pattern.search(line):
                    left = max(match.start() - _SHOWN // 2, 0) if len(line) > _SHOWN else 0
                    yield f"{name}:{number}: {line[left : left + _SHOWN].rstrip()}"
                number += line.endswith("\n")
    except OSError as error:
        yield f"[{name} was not searched: {error.strerror}.]"


def main() -> None:
    request = json.load(sys.stdin)
    try:
        pattern = re.compile(request["pattern"])
    except (re.error, OverflowError, RecursionError) as error:
        sys.exit(f"The pattern is not a valid regular expression: {error}.")
    found = (line for name in request["files"] for line in _matches(pattern, name))
    for line in islice(found, _MAX_MATCHES):
        print(line)
    if next(found, None):
        print(f"[Only the first {_MAX_MATCHES} matches are shown.]")


if __name__ == "__main__":
    main()
