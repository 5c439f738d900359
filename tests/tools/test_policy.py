import random
import subprocess

import pytest

from wakeful.core.errors import UsageError
from wakeful.core.workspace import Workspace
from wakeful.tools.builtin import BUILTIN_TOOLS, builtin_tools
from wakeful.tools.policy import Policy, command_line_policy, decide, usual_verdict
from wakeful.tools.rules import check_rules
from wakeful.tools.schema import SchemaTool, object_schema


@pytest.fixture
def tools(tmp_path, home):
    schema = object_schema({"repo": {"type": "string"}})
    others = [
        SchemaTool("github__issues", "", schema, "external", None),
        SchemaTool("memory", "", schema, "internal", None),
        SchemaTool("create_routine", "", schema, "internal", None, always_asks=True),
    ]
    return {each.name: each for each in builtin_tools(Workspace(str(tmp_path)), home=home) + others}


@pytest.mark.parametrize(
    ("allow", "deny", "name", "verdict"),
    [
        ([], [], "read_file", "allow"),
        ([], [], "memory", "allow"),
        ([], [], "write_file", "ask"),
        (["write"], [], "shell", "ask"),
        (["all"], ["write"], "write_file", "deny"),
        (["all"], ["write"], "shell", "allow"),
        (["write_file"], ["write"], "write_file", "allow"),
        (["write_file"], ["write"], "edit_file", "deny"),
        (["shell"], ["shell"], "shell", "deny"),
        ([], ["read"], "read_file", "deny"),
        ([], ["all"], "read_file", "deny"),
        (["read_file"], ["*"], "read_file", "allow"),
        (["github__*"], ["external"], "github__issues", "allow"),
        (["github__issues"], ["github__*"], "github__issues", "allow"),
        (["all"], [], "create_routine", "ask"),
        ([], ["create_routine"], "create_routine", "deny"),
    ],
)
def test_the_most_precise_rule_decides_and_deny_wins_ties(tools, allow, deny, name, verdict):
    policy = command_line_policy(allow, deny, [])
    assert policy.decide(tools[name], {}).verdict == policy.usual_verdict(tools[name]) == verdict


def test_policies_combine_to_the_strictest_and_say_why(tools):
    policies = [Policy(allow=["shell"]), Policy(ask=["external"]), Policy(deny="fetch")]
    assert decide(policies, tools["shell"], {}, may_act=True).verdict == "ask"
    denial = decide(policies, tools["fetch"], {}, may_act=True)
    assert (denial.verdict, denial.reason) == ("deny", "fetch is denied by the rule 'fetch'")
    assert decide([], tools["shell"], {}, may_act=True).verdict == "allow"
    assert decide([], tools["create_routine"], {}, may_act=True).verdict == "ask"


def test_a_turn_that_may_not_act_keeps_only_what_reads_whatever_is_allowed(tools):
    policies = [command_line_policy(["all"], [], ["shell(df -h)"])]
    offered = {
        name
        for name in BUILTIN_TOOLS
        if usual_verdict(policies, tools[name], may_act=False) != "deny"
    }
    assert offered == {"read_file", "list_files", "search_files", "shell"}
    vouched = decide(policies, tools["shell"], {"command": "df -h"}, may_act=False)
    assert (vouched.verdict, vouched.only_reads) == ("allow", True)
    other = {"command": "df -h; touch x"}
    assert decide(policies, tools["shell"], other, may_act=False).verdict == "deny"
    assert not decide(policies, tools["shell"], other, may_act=True).only_reads
    assert decide(policies, tools["write_file"], {"path": "x"}, may_act=False).verdict == "deny"


def test_a_denied_tool_with_an_exception_is_still_offered(tools):
    policy = command_line_policy(["shell(ls*)"], ["shell"], [])
    assert policy.usual_verdict(tools["shell"]) == "allow"
    assert policy.decide(tools["shell"], {"command": "pwd"}).verdict == "deny"


@pytest.mark.parametrize(
    ("rule", "allowed", "refused"),
    [
        (
            "shell(git status*)",
            ["git status", " git status -s 'a;b' \"c|d\" e\\&f\n"],
            [f"git status{rest}" for rest in ("; ls", " && ls", "|ls", "\nls", " >x", " $(ls)")],
        ),
        (
            "shell(ls*)",
            ["ls", "ls a#b"],
            ["ls `ls`", 'ls "$(ls)"', "ls $HOME", "ls #'\nls\n#'", "ls=1 pwd", "ls/../x", ["ls"]],
        ),
        ("shell(git log * | head)", ["git log -5|head", "git log | head"], ["git log;ls | head"]),
        ("shell(echo $(date))", ["echo $(date)"], ["echo $(date); ls"]),
        (
            "write_file(src/**/*.py)",
            ["src/a.py", "./x/../src/b/c.py"],
            ["src/../a.py", "src/out/a.py", "src/a.txt", "src/\0.py"],
        ),
        ("write_file(src/)", ["src/a/b"], ["src2/a", "src/out/a"]),
        (
            "fetch(*.example.com)",
            ["https://A.example.com./x", "http://a.example.com:81"],
            ["https://x.test/.example.com", "https://a.example.com@x.test", "http://[", "a"],
        ),
        (
            "fetch(https://example.com/docs/*)",
            ["https://example.com/docs/a?b"],
            ["http://example.com/docs/a", "https://example.com/docs/%2e%2e/admin"],
        ),
        ("github__*(me/*)", ["me/wakeful"], ["you/me/x", None]),
    ],
)
def test_a_pattern_allows_only_what_surely_fits(tools, tmp_path, rule, allowed, refused):
    (tmp_path / "src").mkdir()
    (tmp_path / "src/out").symlink_to(tmp_path)
    tool = tools.get(rule.partition("(")[0], tools["github__issues"])
    policy = Policy(allow=[rule], default="deny")
    main = tool.parameters["required"][0]
    passed = [v for v in allowed + refused if policy.decide(tool, {main: v}).verdict == "allow"]
    assert passed == allowed


def test_a_denied_command_is_found_wherever_it_stands(tools):
    policy = command_line_policy(["shell"], ["shell(rm*)", "shell(git push)"], [])
    denied = ["ls; rm x", "a&&rm x", "echo $(rm x)", "sudo rm x", "/bin/rm x", "r''m x"]
    denied += ["sh -c 'rm x'", "git  push;ls", "ls\nrm x"]
    commands = [*denied, "ls", "echo form", "git push-notes"]
    verdicts = {each: policy.decide(tools["shell"], {"command": each}).verdict for each in commands}
    assert [each for each in commands if verdicts[each] == "deny"] == denied


def test_a_denied_path_is_denied_by_any_name(tools, tmp_path):
    (tmp_path / "alias").symlink_to("private")
    policy = Policy(deny=["*_file(private/*)"])
    for path in ("alias/a", "x/../private/a", str(tmp_path / "PRIVATE/a")):
        assert policy.decide(tools["read_file"], {"path": path}).verdict == "deny"
    assert policy.decide(tools["read_file"], {"path": "public/a"}).verdict == "allow"


def test_no_command_that_a_pattern_allows_does_more_in_a_real_shell(tools, tmp_path):
    pieces = [*"'''\"\"\"\\\\  ;&|<>\n#$`(){}=!\t\r", " mark ", "$(mark)", "`mark`", ";mark;"]
    pieces += ["\nmark\n", " >made ", "\\\n", " #", "$'", "=1 mark"]
    policy, chance = Policy(allow=["shell(true*)"], default="deny"), random.Random(4)
    commands = {
        "true" + "".join(chance.choices(pieces, k=chance.randrange(1, 8))) for _ in range(60_000)
    }

    def leaves_a_trace(batch):
        script = 'mark() { : >marked; }; for each; do (eval "$each"; wait); done'
        shell = ["/bin/sh", "-c", script, "sh", *batch]
        subprocess.run(shell, cwd=tmp_path, env={"PATH": str(tmp_path)}, capture_output=True)
        return any(tmp_path.iterdir())

    allowed = [
        c for c in commands if policy.decide(tools["shell"], {"command": c}).verdict == "allow"
    ]
    assert len(allowed) > 1000
    assert not leaves_a_trace(allowed)
    assert leaves_a_trace(["true #'\nmark\n#'"])


@pytest.mark.parametrize("rule", ["", "shell(", "shell()", "shell( )", "a,b", "a b", "write(x)", 3])
def test_a_malformed_rule_is_refused(rule):
    with pytest.raises(UsageError, match="rule"):
        Policy(deny=[rule])


def test_a_whole_effect_cannot_be_called_read_only():
    with pytest.raises(UsageError, match="must name tools"):
        Policy(read_only=["write"])


@pytest.mark.parametrize(
    ("rule", "meant"), [("shel(rm*)", "shell"), ("wirte", "write"), ("gihub__*", r"github__\*")]
)
def test_a_misspelt_rule_is_refused_with_a_suggestion(rule, meant):
    check_rules(["all", "*_file", "github__x", "git*", "*__list"], BUILTIN_TOOLS, ["github"])
    with pytest.raises(UsageError, match=f"Did you mean '{meant}'"):
        check_rules([rule], BUILTIN_TOOLS, ["github"])
