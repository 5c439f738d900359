"""Skills in the Agent Skills format: finding them, listing them, and the tool that reads one.

A skill is a folder with a SKILL.md, whose YAML front matter gives its name and description. The
field `allowed-tools` is ignored, since only the user's rules say what may run.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from wakeful.core.errors import UsageError, suggest
from wakeful.core.files import read_text
from wakeful.core.threads import in_thread
from wakeful.tools.base import Tool, ToolContext, ToolError
from wakeful.tools.schema import SchemaTool, object_schema

READ_SKILL = "read_skill"
MAX_SKILLS = 100

_LARGEST_FILE = 1_000_000  # bytes
_LONGEST_FRONT_MATTER = 16_000  # characters
_LONGEST_NAME, _LONGEST_DESCRIPTION = 64, 1024  # as in the format's specification
_LISTED_FILES = 50
_FILE_NAMES = ("SKILL.md", "skill.md")
_DELIMITER = re.compile(r"^---[^\S\n]*$", re.MULTILINE)
_PLAIN_VALUE_WITH_COLON = re.compile(r"""^([\w-]+):[ \t]+(?=[^\s"'|>\[{])(?=.*:(?:\s|$))""", re.M)
_HEADING = f"Skills. When a task fits one, first read it with {READ_SKILL}:"

# Returns why a file must not be read, given the folder that it has to stay in.
Refusal = Callable[[Path, Path], str | None]


class Skill(NamedTuple):
    name: str
    description: str
    file: Path
    body: str
    is_for_model: bool  # False if its author lets only a person invoke it


def skill_files(folder: Path) -> list[Path]:
    """Return the folder's own SKILL.md, or else that of each folder directly in it."""
    if own := _skill_file(folder):
        return [own]
    return [found for each in sorted(folder.iterdir()) if (found := _skill_file(each))]


def read_skill(file: Path) -> Skill:
    """Parse a SKILL.md. Raises `UsageError` with the file and the cause if it is not usable."""
    text = read_text(file, what="skill", limit=_LARGEST_FILE)
    failure = f"Cannot read the skill {file}"
    parts = _DELIMITER.split(text, maxsplit=2)
    if len(parts) < 3 or parts[0].strip():
        raise UsageError(f"{failure}: it must start with front matter between two lines of ---.")
    if len(parts[1]) > _LONGEST_FRONT_MATTER:
        raise UsageError(
            f"{failure}: its front matter is over {_LONGEST_FRONT_MATTER:,} characters."
        )
    # Text that was copied from a web page has no-break spaces, which YAML takes for letters.
    fields = _parse_front_matter((parts[0] + parts[1]).replace("\xa0", " "), failure)
    name, description = (_one_line(fields, key, failure) for key in ("name", "description"))
    name = name or file.parent.name
    if not description:
        raise UsageError(f"{failure}: its front matter has no `description`.")
    if len(name) > _LONGEST_NAME:
        raise UsageError(f"{failure}: its name is over {_LONGEST_NAME} characters.")
    is_manual = str(fields.get("disable-model-invocation")).lower() in ("true", "yes", "on")
    return Skill(name, description[:_LONGEST_DESCRIPTION], file, parts[2].strip(), not is_manual)


def list_skills(skills: Mapping[str, Skill], room: int) -> str:
    """Return the system prompt's list. Descriptions are shortened to fit `room` characters."""
    lines = [f"- {name}: {skill.description}" for name, skill in sorted(skills.items())]
    if sum(map(len, lines)) > room:
        longest = max(room // len(lines), _LONGEST_NAME + 2)
        lines = [line if len(line) <= longest else f"{line[:longest]}…" for line in lines]
    return "\n".join([_HEADING, *lines])


def skill_tool(skills: Mapping[str, Skill], refusal: Refusal) -> Tool:
    """Return the tool that reads a skill's instructions, or another file of its folder."""

    async def run(arguments: dict[str, Any], _: ToolContext) -> str:
        if (skill := skills.get(name := arguments["name"])) is None:
            raise ToolError(f"There is no skill {name[:100]!r}.{suggest(name[:100], skills)}")
        return await in_thread(partial(_read, skill, arguments.get("file"), refusal))

    text = {"type": "string"}
    return SchemaTool(
        READ_SKILL,
        "Read a skill's instructions. With `file`, read that file of the skill's folder.",
        object_schema({"name": text}, file=text),
        "read",
        run,
    )


def _read(skill: Skill, file: str | None, refusal: Refusal) -> str:
    folder = skill.file.parent
    if file:
        if cause := refusal(folder / file, folder):
            raise ToolError(f"{file} {cause}.")
        return read_text(folder / file, what="file", limit=_LARGEST_FILE)
    heading = f"The skill {skill.name}. Its relative paths start in {folder}."
    if others := sorted(islice(_other_files(skill), _LISTED_FILES)):
        heading += f" Its other files: {', '.join(others)}."
    return f"{heading}\n\n{skill.body}"


def _other_files(skill: Skill) -> Iterator[str]:
    for parent, folders, names in os.walk(skill.file.parent):
        folders[:] = sorted(each for each in folders if not each.startswith("."))
        for name in sorted(names):
            if not name.startswith(".") and (path := Path(parent, name)) != skill.file:
                yield str(path.relative_to(skill.file.parent))


def _skill_file(folder: Path) -> Path | None:
    return next((folder / name for name in _FILE_NAMES if os.path.lexists(folder / name)), None)


def _parse_front_matter(text: str, failure: str) -> dict[str, Any]:
    import yaml

    # `description: Use when: ...` is not YAML, but other agents take it, so people write it.
    for candidate in (text, _PLAIN_VALUE_WITH_COLON.sub(r"\1: >-\n ", text)):
        try:
            fields = yaml.load(candidate, yaml.BaseLoader)  # every value stays text
        except (yaml.YAMLError, RecursionError) as error:
            if candidate is text:
                mark = getattr(error, "problem_mark", None)
                where = f" at line {mark.line + 1}" if mark else ""
                cause = getattr(error, "problem", None) or str(error).partition("\n")[0]
            continue
        if not isinstance(fields, dict):
            raise UsageError(f"{failure}: its front matter must be lines of `key: value`.")
        return fields
    raise UsageError(f"{failure}: its front matter is not valid YAML{where}: {cause}.")


def _one_line(fields: Mapping[str, Any], key: str, failure: str) -> str:
    value = fields.get(key, "")
    if not isinstance(value, str):
        raise UsageError(f"{failure}: its `{key}` must be text. Put it in quotes.")
    return " ".join(value.split())
