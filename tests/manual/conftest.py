import socket

import pytest

from tests.support.runtimes import verdict
from tests.support.strict import StrictProvider


def _answer(request):
    is_judge = '"verdict"' in request.get("instructions", "")
    return verdict("done") if is_judge else "The deploy is live."


@pytest.fixture
def desk(home, tmp_path, monkeypatch):
    """A reader's folder and default model. An example can reach only servers of this process."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "status.txt").write_text("The deploy is live.\n")
    (tmp_path / "HEARTBEAT.md").write_text("- Look at status.txt\n")
    ours, strays = set(), []
    listen, connect, look_up = socket.socket.listen, socket.socket.connect, socket.getaddrinfo

    def refuse(address):
        strays.append(address)
        raise PermissionError(f"An example may not reach {address}.")

    def listening(self, *backlog):
        listen(self, *backlog)
        ours.add(self.getsockname())

    def connecting(self, address):
        return connect(self, address) if address in ours else refuse(address)

    def looking_up(host, *rest, **options):
        return look_up(host, *rest, **options) if host == "127.0.0.1" else refuse(host)

    monkeypatch.setattr(socket.socket, "listen", listening)
    monkeypatch.setattr(socket.socket, "connect", connecting)
    monkeypatch.setattr(socket, "getaddrinfo", looking_up)
    with StrictProvider(_answer) as provider:
        monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
        monkeypatch.setenv("WAKEFUL_MODEL", "openai")
        yield tmp_path
    assert not strays
