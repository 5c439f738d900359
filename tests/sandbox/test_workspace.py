"""What a sandboxed agent can still do, and the limits on its tools in this process."""

import asyncio
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.mcp_helpers import old_server
from tests.support.proxies import HttpProxy, set_proxies
from wakeful import Agent, Loop, Runtime, ToolResult, UsageError, Workspace
from wakeful.testing import Call, ScriptedModel
from wakeful.tools.path_guard import PathGuard

TOOLS = ["shell", "read_file", "write_file", "edit_file", "list_files", "search_files", "fetch"]


async def results(workspace, *calls, **options):
    """Run the calls in one turn, and return the text of each result."""
    script = [Call("shell", command=each) if isinstance(each, str) else each for each in calls]
    model = ScriptedModel([*script, "Done."])
    agent = Agent(model, tools=TOOLS, workspace=workspace, **options)
    assert (await agent.run("Go.")).text == "Done."
    return [each.text for each in model.requests[-1].messages if isinstance(each, ToolResult)]


def program(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


@pytest.fixture
async def site():
    """A loopback server's port. It answers with the request's first line."""

    async def answer(reader, writer):
        head = await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.0 200 OK\r\n\r\ngot " + head.split(b"\r\n")[0])
        writer.close()

    async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
        yield server.sockets[0].getsockname()[1]


def ask_proxy(*lines):
    request = "".join(f"{line} HTTP/1.1\\r\\n\\r\\n" for line in lines)
    return f"exec 7<>/dev/tcp/127.0.0.1/${{https_proxy##*:}}; printf '{request}' >&7; cat <&7"


async def test_the_toolchain_in_the_home_folder_is_readable_and_the_rest_is_not(work, monkeypatch):
    home = work.parent / "ada"
    monkeypatch.setenv("HOME", str(home))
    program(home / "bin/own", "echo own")
    program(home / ".local/share/tool/bin/tool", f"cat {home}/.local/share/tool/lib/data")
    for name in (".local/share/tool/lib/data", ".local/share/keys", ".cargo/credentials", "lib/x"):
        program(home / name, f"# {os.path.basename(name)}")
    program(home / ".cargo/bin/cargo", "echo cargo")
    (home / ".local/bin").mkdir()
    (home / ".local/bin/tool").symlink_to("../share/tool/bin/tool")
    path = f"{home}:{home}/bin:{home}/.local/bin:{home}/.cargo/bin:/:/usr/bin:/bin"
    ran, seen = await results(
        Workspace(work, path, sandbox=True), "own; cargo; tool", f"cd {home}; find -type f | sort"
    )
    assert ran == "own\ncargo\n#!/bin/sh\n# data"
    assert seen.split() == [
        "./.cargo/bin/cargo",
        "./.local/share/tool/bin/tool",
        "./.local/share/tool/lib/data",
        "./bin/own",
    ]


async def test_a_venv_in_the_folder_finds_its_python_but_opens_nothing_else(work):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", ".venv"], check=True)
    workspace = Workspace(work, f"{work}/.venv/bin:{work}/bin:/usr/bin:/bin", sandbox=True)
    secret = work.parent / "outside"
    lures = f"mkdir venv venv/bin; ln -s {secret} venv/bin/python; ln -s {secret.parent} bin; "
    lures += f"ln -s {secret} .venv/bin/x; echo 'gitdir: {secret.parent}' > .git"
    prefix, _ = await results(workspace, "python -c 'import sys, json; print(sys.prefix)'", lures)
    assert prefix == str(work / ".venv")
    assert "No such file" in (await results(workspace, f"cat {secret}"))[0]


async def test_a_worktree_in_wakefuls_home_has_read_only_git_and_none_of_that_home(work, home):
    git = "git -c user.name=a -c user.email=a@example.com"
    tree = home / "worktrees/fix"
    start = (
        f"git init -q; echo 1 > a; git add a; {git} commit -qm first; git worktree add -q {tree}"
    )
    subprocess.run(start, shell=True, check=True)
    (home / "env").write_text("KEY=private")
    looked, refused = await results(
        Workspace(tree, sandbox=True),
        "echo 2 > a; git status --short; git diff --numstat; git log --format=%s",
        f"for each in .git {work}/.git/config {work}/.git/hooks/x {work}/.git/worktrees/fix/HEAD; "
        f"do echo x >> $each && echo wrote; done; {git} commit -qam x && echo wrote; "
        f"cat {home}/env {work}/a",
    )
    assert looked == " M a\n1\t1\ta\nfirst"
    assert "wrote" not in refused and refused.count("No such file") == 2


async def test_a_store_and_an_mcp_file_in_the_folder_are_out_of_reach(work):
    (work / "mcp.json").write_text('{"mcpServers": {"far": {"url": "http://127.0.0.1:9/"}}}')
    Agent(ScriptedModel("Hi"), mcp="mcp.json")
    async with Runtime(Agent(ScriptedModel("Hi")), db=work / "app.db") as runtime:
        await runtime.add(Loop("Go", every="1h"))
        command = "head -c 6 app.db; : > app.db-wal || : > mcp.json || rm app.db || echo refused"
        shell, written = await results(
            Workspace(work, sandbox=True), command, Call("write_file", path="mcp.json", content="")
        )
    assert shell.startswith("refused\n")
    assert "read-only in the sandbox" in written


async def test_commands_of_one_turn_share_a_loopback_and_a_temporary_folder(work):
    python = f"{sys.executable} -S"
    workspace = Workspace(work, f"{os.path.dirname(sys.executable)}:/usr/bin:/bin", sandbox=True)
    get = "until exec 7<>/dev/tcp/127.0.0.1/8000; do sleep 0.1; done 2>/dev/null; "
    get += "printf 'GET /note HTTP/1.0\\r\\n\\r\\n' >&7; tail -1 <&7"
    serve = f"echo kept > /tmp/note; nohup {python} -m http.server -b 127.0.0.1 -d /tmp &"
    started, got = await results(workspace, serve, get)
    assert "Background process 1" in started and got == "kept"
    assert "No such file" in (await results(workspace, "cat /tmp/note"))[0]


async def test_the_proxy_and_fetch_reach_only_the_named_hosts(work, site):
    named, other = f"127.0.0.1:{site}", f"localhost:{site}"
    plain, tunnel, refused, fetched, unfetched = await results(
        Workspace(work, sandbox=True, net=[named]),
        ask_proxy(f"GET http://{named}/a?b"),
        ask_proxy(f"CONNECT {named}", "GET /c"),
        ask_proxy(f"CONNECT {other}"),
        Call("fetch", url=f"http://{named}/d"),
        Call("fetch", url=f"http://{other}/"),
    )
    assert plain.endswith("got GET /a?b HTTP/1.1") and tunnel.endswith("got GET /c HTTP/1.1")
    assert fetched == "got GET /d HTTP/1.1"
    assert "403" in refused
    assert f"with --net {other}." in refused and f"with --net {other}." in unfetched


async def test_a_name_under_a_wildcard_may_not_be_private(work, site, monkeypatch):
    async def loopback(*_, **__):
        return [(2, 1, 6, "", ("127.0.0.1", site))]

    monkeypatch.setattr(asyncio.get_running_loop(), "getaddrinfo", loopback)
    workspace = Workspace(work, sandbox=True, net=[f"*.example.test:{site}"])
    [said] = await results(workspace, ask_proxy(f"GET http://a.example.test:{site}/"))
    assert "403" in said and "has a private address" in said


async def test_the_proxy_goes_through_the_workers_own(work, site, monkeypatch):
    host = f"example.test:{site}"
    with HttpProxy() as upstream:
        set_proxies(monkeypatch, HTTPS_PROXY=upstream.url)
        workspace = Workspace(work, sandbox=True, net=[host])
        [said] = await results(workspace, ask_proxy(f"CONNECT {host}", "GET /"))
    assert said.endswith("got GET / HTTP/1.1") and upstream.targets == [host]


async def test_the_file_tools_keep_to_the_sandbox(work):
    (work / "link").symlink_to(work.parent / "outside")
    said = await results(
        Workspace(work, sandbox=True),
        Call("read_file", path="link"),
        Call("write_file", path="a/b/.env", content="one"),
        Call("write_file", path=".git/hooks/pre-commit", content="x"),
        Call("edit_file", path="a/b/.env", old_text="one", new_text="two"),
        Call("read_file", path="a/b/.env"),
        Call("list_files"),
    )
    assert "outside the working directory" in said[0] and "read-only in the sandbox" in said[2]
    assert said[3:] == ["Edited .env.", "two", "a/\nlink"]


@pytest.mark.parametrize("swapped", ["sub", "sub/outside"])
async def test_a_link_swapped_in_after_the_check_is_not_followed(work, monkeypatch, swapped):
    (work / "sub").mkdir()
    resolve, link = PathGuard.resolve, work / swapped

    def resolve_then_swap(guard, path):
        """Do what a background process might, at the worst moment."""
        subprocess.run("rm -rf sub; mkdir sub; echo private > sub/outside", shell=True, check=True)
        real = resolve(guard, path)
        link.rename(work / f"moved{len(os.listdir(work))}")
        link.symlink_to(work.parent / Path(swapped).relative_to("sub"))
        return real

    monkeypatch.setattr(PathGuard, "resolve", resolve_then_swap)
    (work.parent / "outside").write_text("private and outside")
    said = await results(
        Workspace(work, sandbox=True),
        Call("read_file", path="sub/outside"),
        Call("search_files", pattern="private", path="sub/outside"),
        Call("edit_file", path="sub/outside", old_text="private", new_text="x"),
        Call("write_file", path="sub/outside", content="x"),
    )
    assert not [each for each in said if "and outside" in each]
    assert (work.parent / "outside").read_text() == "private and outside"


async def test_a_local_mcp_server_is_confined_and_what_is_not_is_named(work):
    def own_tool():
        """Do nothing."""

    workspace = Workspace(work, sandbox=True)
    servers = {"near": old_server(work / "log")}
    assert await results(workspace, Call("near__echo", text="hi"), mcp={"mcpServers": servers})
    assert (work / "log").exists()
    leaking = {"near": old_server(work.parent / "log")}
    model = ScriptedModel("Hi")
    assert (await Agent(model, mcp={"mcpServers": leaking}, workspace=workspace).run("Go")).error
    assert not (work.parent / "log").exists()

    servers["far"] = {"url": "http://127.0.0.1:9/"}
    agent = Agent(model, tools=[own_tool], mcp={"mcpServers": servers}, workspace=workspace)
    async with Runtime(agent) as runtime:
        drafted = await runtime.internal.routines.draft("loop", {"prompt": "Go"})
    assert drafted.notes == [
        "These MCP servers are not in the sandbox: far.",
        "These tools are not in the sandbox: own_tool.",
    ]


async def test_a_routine_cannot_claim_a_sandbox_that_its_agent_lacks(work):
    async with Runtime(Agent(ScriptedModel("Hi"), tools=["shell"])) as runtime:
        with pytest.raises(UsageError, match="has its own sandbox"):
            await runtime.internal.routines.draft("loop", {"prompt": "Go", "sandbox": True})
