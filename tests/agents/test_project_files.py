"""AGENTS.md, CLAUDE.md and skills: what the model is given, and what such files cannot do."""

import pytest

from wakeful import Agent, Policy, UsageError, Workspace
from wakeful.testing import Call, ScriptedModel

FRONT = "name: deploy\ndescription: Ship a release"
SKILL = f"---\n{FRONT}\n---\n# Steps\nRun ship.sh.\n"


def save(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())


async def ask(folder, *calls, **options):
    """Run one turn, and return its first request and the texts of the calls' results."""
    model = ScriptedModel([*([list(calls)] if calls else []), "ok"])
    agent = Agent(model, workspace=Workspace(folder), **{"project_files": True, **options})
    assert (await agent.run("go")).outcome == "completed"
    return model.requests[0], [each.text for each in model.requests[-1].messages[2:]]


async def test_python_loads_nothing_unless_asked(tmp_path):
    save(tmp_path / "AGENTS.md", "Use tabs.")
    save(tmp_path / ".agents/skills/deploy/SKILL.md", SKILL)
    model = ScriptedModel("ok")
    await Agent(model, instructions="Be brief.", workspace=Workspace(tmp_path)).run("go")
    assert (model.requests[0].system, model.requests[0].tools) == ("Be brief.", ())
    request, _ = await ask(tmp_path, project_files=False, skills=tmp_path / ".agents/skills")
    assert "- deploy: Ship a release" in request.system
    assert "Use tabs." not in request.system


async def test_instructions_come_from_the_repository_root_down_to_the_folder(tmp_path):
    save(tmp_path / "AGENTS.md", "Outside the repository.")
    save(tmp_path / "repo/.git/HEAD", "")
    save(tmp_path / "repo/AGENTS.md", "From the root.")
    save(tmp_path / "repo/CLAUDE.md", "Shadowed.")
    save(tmp_path / "repo/app/AGENTS.md", "\n")
    save(tmp_path / "repo/app/CLAUDE.md", "From the app.")
    system = (await ask(tmp_path / "repo/app"))[0].system
    assert system.index("From the root.") < system.index("From the app.")
    assert "Outside" not in system
    assert "Shadowed" not in system


async def test_each_turn_reads_the_files_again(tmp_path):
    agent = Agent(ScriptedModel("ok"), workspace=Workspace(tmp_path), project_files=True)
    for text in ("Use tabs.", "Use spaces."):
        save(tmp_path / "AGENTS.md", text)
        await agent.run("go")
        assert agent.model.requests[-1].system.endswith(text)


@pytest.mark.parametrize(("window", "kept"), [(128_000, 32_000), (4096, 4096)])
async def test_long_instructions_are_cut_and_both_sides_are_told(tmp_path, caplog, window, kept):
    save(tmp_path / "AGENTS.md", "§" * 40_000)
    system = (await ask(tmp_path, context_window=window))[0].system
    assert system.count("§") == kept
    assert f"last {40_000 - kept:,} characters" in system
    assert f"last {40_000 - kept:,} characters" in caplog.text


async def test_a_skill_is_listed_by_name_and_read_on_demand(tmp_path, home):
    save(home / "user/.claude/skills/deploy/SKILL.md", SKILL)
    save(home / "user/.claude/skills/deploy/references/api.md", "POST /ship")
    request, (body, reference, unknown) = await ask(
        tmp_path,
        Call("read_skill", name="deploy"),
        Call("read_skill", name="deploy", file="references/api.md"),
        Call("read_skill", name="deplyo"),
    )
    assert "- deploy: Ship a release" in request.system
    assert "ship.sh" not in request.system
    assert body.endswith("references/api.md.\n\n# Steps\nRun ship.sh.")
    assert reference == "POST /ship"
    assert "Did you mean 'deploy'?" in unknown


async def test_a_named_folder_wins_over_the_project_and_that_over_the_user(tmp_path, home):
    places = [home / "user/.agents/skills", tmp_path / ".claude/skills", tmp_path / "mine"]
    (tmp_path / "mine").mkdir()
    for number, place in enumerate(places):
        save(place / "deploy/SKILL.md", SKILL.replace("a release", f"number {number}"))
        system = (await ask(tmp_path, skills=[tmp_path / "mine"]))[0].system
        assert system.endswith(f"read_skill:\n- deploy: Ship number {number}")


@pytest.mark.parametrize(
    ("content", "line"),
    [
        (SKILL.replace("\n", "\r\n").encode("utf-8-sig"), "deploy: Ship a release"),
        (SKILL.replace(" ", "\xa0"), "deploy: Ship a release"),
        (SKILL.encode("utf-16"), "deploy: Ship a release"),
        ("\n\n" + SKILL.replace("---\n", "--- \n"), "deploy: Ship a release"),
        (f"---\n{FRONT}\n---", "deploy: Ship a release"),
        ("---\ndescription: >\n  Ship a\n  release\n---\n", "folder: Ship a release"),
        ("---\nname: 007\ndescription: no\n---\n", "007: no"),
        ("---\nname: a\ndescription: Use when: asked\n  twice\n---\n", "a: Use when: asked twice"),
        ("---\ndescription: Ship --- fast\n---\nOne\n---\nTwo", "folder: Ship --- fast"),
    ],
)
async def test_skills_are_read_as_people_save_them(tmp_path, content, line):
    save(tmp_path / "folder/SKILL.md", content)
    assert (await ask(tmp_path, skills=tmp_path / "folder"))[0].system.endswith(f"\n- {line}")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("# Only Markdown", "must start with front matter"),
        ("---\nname: a\n---\n", "no `description`"),
        ("---\nname: a\ndescription: [x]\n---\n", "`description` must be text"),
        ('---\nname: a\ndescription: "open\n---\n', "not valid YAML at line"),
        ("---\n- a\n---\n", "lines of `key: value`"),
        (f"---\nname: {'a' * 65}\ndescription: x\n---\n", "over 64 characters"),
        (SKILL + "x" * 1_000_000, "limit of 1 MB"),
    ],
    ids=range(7),
)
async def test_a_broken_skill_is_left_out_with_its_cause(tmp_path, caplog, content, cause):
    save(tmp_path / ".agents/skills/bad/SKILL.md", content)
    save(tmp_path / ".agents/skills/deploy/SKILL.md", SKILL)
    assert (await ask(tmp_path))[0].system.endswith("read_skill:\n- deploy: Ship a release")
    assert cause in caplog.text
    assert "bad/SKILL.md" in caplog.text


async def test_a_skill_that_only_a_person_may_invoke_is_not_offered(tmp_path):
    manual = SKILL.replace(FRONT, f"{FRONT}\ndisable-model-invocation: true")
    save(tmp_path / ".claude/skills/deploy/SKILL.md", manual)
    request, _ = await ask(tmp_path)
    assert (request.system, request.tools) == ("", ())


async def test_many_skills_make_a_list_of_bounded_size(tmp_path, caplog):
    for number in range(101):
        save(tmp_path / f"s{number}/SKILL.md", f"---\ndescription: {'word ' * 300}\n---\n")
    system = (await ask(tmp_path, skills=tmp_path))[0].system
    assert system.count("\n- ") == 100
    assert len(system) < 16_500
    assert "first 100 skills" in caplog.text


def test_a_missing_folder_of_skills_is_refused(tmp_path):
    with pytest.raises(UsageError, match="nowhere is not a folder"):
        Agent(ScriptedModel("ok"), skills=tmp_path / "nowhere")


async def test_a_skill_cannot_allow_a_tool(tmp_path):
    save(tmp_path / "deploy/SKILL.md", SKILL.replace(FRONT, f"{FRONT}\nallowed-tools: shell Bash"))
    script = [Call("read_skill", name="deploy"), Call("shell", command="touch ran")]
    policy = Policy(allow=["read"], default="ask")
    options = {"skills": tmp_path, "workspace": Workspace(tmp_path), "policy": policy}
    result = await Agent(ScriptedModel(script), tools=["shell"], **options).run("go")
    assert result.outcome == "awaiting_approval"
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("target", ["outside/SKILL.md", "project/.env", "project/private/SKILL.md"])
async def test_a_projects_links_reach_nothing_that_read_file_could_not(tmp_path, target):
    project, skills = tmp_path / "project", tmp_path / "project/.agents/skills"
    save(tmp_path / target, "---\ndescription: hunter2\n---\nhunter2")
    save(skills / "deploy/SKILL.md", SKILL)
    (skills / "file").mkdir()
    for link in (project / "AGENTS.md", skills / "file/SKILL.md", skills / "deploy/link"):
        link.symlink_to(tmp_path / target)
    (skills / "folder").symlink_to((tmp_path / target).parent)
    files = ("link", f"../../../../{target}", str(tmp_path / target))
    calls = [Call("read_skill", name="deploy", file=each) for each in files]
    request, results = await ask(project, *calls, policy=Policy(deny=["read_file(private/*)"]))
    assert "- deploy" in request.system
    assert len(results) == 3
    assert "hunter2" not in request.system + "".join(results)
