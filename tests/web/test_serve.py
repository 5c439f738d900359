import signal
import socket

import httpx2

from tests.support.shell import Child, eventually, wakeful


def test_serve_runs_what_is_posted_and_ends_on_sigterm_with_a_stream_open(home):
    with Child("serve", "--port", "0") as server:
        server.wait_for("/login?token=")
        link = next(word for word in server.out.split() if "/login?token=" in word)
        address, token = link.split("/login?token=")
        assert address.startswith("http://127.0.0.1:")
        assert token == (home / "token").read_text().strip()
        headers = {"authorization": f"Bearer {token}"}
        with httpx2.Client(base_url=address, headers=headers, trust_env=False, timeout=60) as api:
            assert api.get("/healthz").status_code == 200
            api.post(
                "/api/v1/routines", json={"kind": "at", "at": "now", "say": "tea", "name": "x"}
            )
            eventually(lambda: api.get("/api/v1/routines/x").json()["status"] == "done")
            assert api.get("/api/v1/routines").json() == wakeful("list", "--json").json
            assert api.get("/api/v1/routines/x/ticks").json() == wakeful("log", "x", "--json").json
            wakeful("on", "webhook", "--say", "hello", "--name", "hook", "--detach")
            assert f"{address}/hooks/hook" in wakeful("show", "hook").out
            with api.stream("GET", "/api/v1/events"):
                server.signal(signal.SIGTERM)
                ended = server.finish()
    assert ended.code == 0
    assert "Traceback" not in ended.err and "ASGI" not in ended.err


def test_a_port_in_use_is_one_clear_line(home):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"Port {port} is in use" in wakeful("serve", "--port", port).refusal()
    assert not list(home.iterdir())
