"""An MCP server of the 2025 protocol over stdio, written without the SDK so that it starts fast.

Its arguments name the ways in which it misbehaves. Each message it gets is appended to $MCP_LOG.
"""

import json
import os
import sys
import time

QUIRKS = set(sys.argv[1:])
NAMES = ["echo", "where", "reply", "progress", "grow", "hang", "freeze", "die", "fail"]
NAMES += ["files.read", "a.b", "a_b", "long" * 30]
HINTS = {"echo": {"readOnlyHint": True}, "grow": {"idempotentHint": True}}


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def text(value):
    return {"content": [{"type": "text", "text": value}]}


def page(cursor):
    """Two pages, with the empty string as the cursor between them."""
    names, following = (NAMES[:4], "") if cursor is None else (NAMES[4:], None)
    tools = [
        {"name": name, "inputSchema": {"type": "object"}, "annotations": HINTS.get(name, {})}
        for name in names
    ]
    return {"tools": tools, "nextCursor": "more" if "endless" in QUIRKS else following}


def call(name, arguments, meta):
    match name:
        case "echo":
            return text(arguments["text"])
        case "where":
            return text(json.dumps({"pid": os.getpid(), "cwd": os.getcwd(), **os.environ}))
        case "reply":
            return json.loads(arguments["json"])
        case "progress":
            step = {"progressToken": meta["progressToken"], "progress": 1, "total": 4}
            send(method="notifications/progress", params=step | {"message": "warming up"})
        case "grow":
            NAMES.append("grown")
            send(method="notifications/tools/list_changed")
        case "hang":
            return None
        case "freeze":
            time.sleep(60)
        case "die":
            sys.exit("out of memory")
    return text(name)


def answer(method, params):
    if method == "initialize":
        return {
            "protocolVersion": "2025-06-18",
            "capabilities": {"tools": {"listChanged": True}},
            "serverInfo": {"name": "old", "version": "1"},
            "instructions": "Echo before you leap.",
        }
    if method == "tools/list":
        return page(params.get("cursor"))
    if method == "tools/call" and params["name"] != "fail":
        return call(params["name"], params.get("arguments"), params.get("_meta"))
    if "strict" in QUIRKS:
        sys.exit("expected initialize")
    raise LookupError(f"cannot do {method}")


def main():
    print("A banner that is not JSON", flush=True)
    print("A line of the server's log", file=sys.stderr, flush=True)
    for line in sys.stdin:
        with open(os.environ["MCP_LOG"], "a") as log:
            log.write(line)
        request = json.loads(line)
        if "id" not in request or "mute" in QUIRKS:
            continue
        try:
            if result := answer(request["method"], request.get("params", {})):
                send(id=request["id"], result=result)
        except LookupError as error:
            send(id=request["id"], error={"code": -32601, "message": str(error)})
    if "stubborn" in QUIRKS:
        time.sleep(60)


if __name__ == "__main__":
    main()
