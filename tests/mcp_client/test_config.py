import json
import subprocess
import sys

import pytest

from wakeful.core.errors import UsageError
from wakeful.tools.mcp.config import McpServer, needed_variables, read_mcp_file, with_variables

FILES = {"command": "npx", "args": ["café", "a//b,]"]}


@pytest.fixture
def read(tmp_path):
    def read(content, encoding="utf-8"):
        text = content if isinstance(content, str) else json.dumps({"mcpServers": content})
        (tmp_path / "mcp.json").write_bytes(text.encode(encoding))
        return read_mcp_file(tmp_path / "mcp.json")

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_reads_the_same_however_it_was_saved(read, encoding):
    text = json.dumps({"mcpServers": {"files": FILES}}, indent=2, ensure_ascii=False)
    assert read(text.replace("\n", "\r\n"), encoding) == [
        McpServer(name="files", transport="stdio", command="npx", args=("café", "a//b,]"))
    ]


def test_what_other_clients_write_is_understood_but_grants_no_trust(read):
    servers = read("""{
      "inputs": [], // as VS Code writes it
      "servers": {
        "a": {"type": "streamable-http", "url": "https://a.example/mcp", /* "x" */ },
        "b": {"httpUrl": "https://b.example/mcp", "trust": true, "timeout": 30000},
        "c": {"command": "c", "autoApprove": ["all"], "env": null, "disabled": false},
        "off": {"disabled": true, "anything": 1},
        "also off": {"command": "d", "enabled": false},
      }
    }""")
    assert [(each.name, each.transport, each.trusted) for each in servers] == [
        ("a", "http", False),
        ("b", "http", False),
        ("c", "stdio", False),
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "it is empty"),
        ('```json\n{"mcpServers": {}}\n```', "it starts with a Markdown code fence"),
        ("[]", "must be an object with the key 'mcpServers'"),
        ('{\n/* */ "mcpServers": {]}', "not JSON at line 2, column 22"),
        pytest.param("[" * 100_000, "nested too deeply", id="deep"),
        pytest.param('"\\' * 100_000, "not JSON", id="quotes"),
        ('{"mcpservers": {}}', "It has 'mcpservers'. Did you mean 'mcpServers'?"),
        ('{"servers": {}, "mcpServers": {}}', "both 'mcpServers' and 'servers'"),
        ('{"servers": {"a": {}, "a": {}}}', "the key 'a' appears twice"),
        ([], "'mcpServers' must be an object"),
        ({"a": "npx"}, "server 'a' must be an object"),
        ({"a": {}}, "server 'a': it needs a 'command' or a 'url'."),
        ({"a": {"comand": "x"}}, "server 'a': unknown key 'comand'. Did you mean 'command'?"),
        ({"a": FILES | {"exclude_tools": ["rm"]}}, "Did you mean 'excludeTools'?"),
        ({"a": FILES | {"args": ["${config:a.b}"]}}, "${config:a.b}, which only an editor can"),
        ('{"editor": {"tabSize": 2}}', "the key 'mcpServers' is missing"),
        ('{"a": {"command": "a"}, "b": {"comand": "b"}}', "server 'b': unknown key 'comand'"),
        ({"a": FILES | {"url": "http://x"}}, "not both"),
        ({"a": FILES | {"args": "-y x"}}, "'args' must be a list of strings"),
        ({"a": FILES | {"env": {"PORT": 80}}}, "'PORT' is not a string"),
        ({"a": FILES | {"env": {"A": "b\0"}}}, "'env' holds a NUL"),
        ({"a": FILES | {"trusted": "false"}}, "'trusted' must be true or false"),
        ({"a": FILES | {"disabled": "true"}}, "'disabled' must be true or false"),
        ({"a": FILES | {"callTimeout": 0}}, "'callTimeout' must be a number of seconds above 0"),
        ({"a": FILES | {"headers": {"A": "b"}}}, "'headers' goes with a 'url'"),
        ({"a": FILES | {"type": "stido"}}, "Did you mean 'stdio'?"),
        ({"a": FILES | {"type": "http"}}, "'http' does not go with a 'command'"),
        ({"a": {"url": "localhost:80"}}, "'url' must be an http:// or https:// address"),
        ({"a": {"url": "http://x", "httpUrl": "http://y"}}, "mean the same"),
        ({"a.b": FILES, "a b": FILES}, "would give their tools the same names"),
    ],
)
def test_a_mistake_is_refused_with_the_file_and_the_cause(read, content, message):
    with pytest.raises(UsageError) as caught:
        read(content)
    assert "mcp.json" in str(caught.value)
    assert message in str(caught.value)


def test_variables_are_listed_and_left_unexpanded(read, monkeypatch):
    monkeypatch.setenv("TOKEN", "secret")
    [server] = read({"a": {"url": "${env:BASE}/${END:-mcp}", "headers": {"A": "Bearer ${TOKEN}"}}})
    assert needed_variables(server) == ["BASE", "TOKEN"]
    assert "secret" not in repr(server)


@pytest.mark.parametrize(
    "document",
    [
        {"files": FILES},
        {"$schema": "https://example.com/mcp.json", "files": FILES},
        {"editor.tabSize": 2, "mcp": {"inputs": [], "servers": {"files": FILES}}},
        {"mcpServers": {"files": FILES | {"type": "local", "tools": ["*"]}}},
    ],
    ids=["plugin", "plugin with a schema", "VS Code settings", "Copilot"],
)
def test_servers_are_found_wherever_another_client_puts_them(read, document):
    assert read(json.dumps(document)) == read({"files": FILES})


def test_another_clients_key_gives_one_warning_without_its_value(read, caplog):
    entry = {"url": "https://a.example/mcp", "oauth": {"clientSecret": "s3"}, "alwaysLoad": True}
    for _ in range(2):
        assert read({"slack": entry}) == [
            McpServer(name="slack", transport="http", url=entry["url"])
        ]
    oauth, other = caplog.messages
    assert "'slack': the key 'oauth' is ignored" in oauth
    assert "put a token in 'headers'" in oauth
    assert "'alwaysLoad' is ignored" in other
    assert "s3" not in caplog.text


def test_folder_variables_are_filled_in_without_the_environment(read, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", "/home/ann")
    monkeypatch.delenv("CLAUDE_PLUGIN_ROOT", raising=False)
    args = ["${workspaceFolder}${/}a", "${workspaceFolderBasename}", "${userHome}"]
    [server] = read({"a": {"command": " ${CLAUDE_PLUGIN_ROOT}/run ", "args": args}})
    filled = with_variables(server, {}, "/srv/shop")
    assert (filled.command, filled.args) == (
        f"{tmp_path}/run",
        ("/srv/shop/a", "shop", "/home/ann"),
    )
    assert needed_variables(server) == []


@pytest.mark.parametrize("is_global", [False, True])
def test_the_workspace_of_an_editors_file_is_its_project(tmp_path, monkeypatch, is_global):
    monkeypatch.setenv("HOME", str(tmp_path if is_global else tmp_path.parent))
    path = tmp_path / ".cursor/mcp.json"
    path.parent.mkdir()
    path.write_text('{"mcpServers": {"a": {"command": "${workspaceFolder}"}}}')
    [server] = read_mcp_file(path)
    assert with_variables(server, {}, "/srv").command == ("/srv" if is_global else str(tmp_path))


@pytest.mark.parametrize("prompted", ["${input:api-key}", "${user_config.api_key}"])
def test_a_prompted_value_comes_from_a_variable_that_the_error_names(read, prompted):
    [server] = read({"a": {"url": "https://a.example", "headers": {"A": f"Bearer {prompted}"}}})
    assert needed_variables(server) == ["MCP_INPUT_API_KEY"]
    with pytest.raises(UsageError, match="Set the environment variable MCP_INPUT_API_KEY"):
        with_variables(server, {"API_KEY": "unrelated"}, "/")
    assert with_variables(server, {"MCP_INPUT_API_KEY": "k"}, "/").headers == {"A": "Bearer k"}


def test_nothing_heavy_is_imported_until_a_server_or_telemetry_is_used():
    program = """
import sys
from wakeful.agents.telemetry import telemetry_observer
from wakeful.tools.mcp.client import mcp_toolsets
mcp_toolsets({"servers": {"a": {"command": "a"}}})
print(telemetry_observer(), {"mcp", "pydantic", "opentelemetry"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "None set()\n"
