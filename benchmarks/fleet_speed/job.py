"""What every contestant is given: CONTESTANT.py URL [TICKS].

With TICKS it stores that many, all due. Without, it says that it is ready, and works from the first
line of input until it is killed. Each marks its acts and its reports in files of the folder.
"""

import sys

URL, TICKS = sys.argv[1], int(sys.argv[2]) if sys.argv[2:] else None
RESULT, REPORT = "All is well. " * 20, "Here is the news."


def mark(name):
    with open(name, "ab", buffering=0) as file:
        file.write(b".")


def wait_for_start():
    print("ready", flush=True)
    sys.stdin.readline()
