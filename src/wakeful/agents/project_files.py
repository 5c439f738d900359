"""The files that instruct an agent: a project's AGENTS.md or CLAUDE.md, and skills.

They are read again for each turn. They add text to the system prompt, and never change the policy.
A file that cannot be used is left out with a warning, since it may be anybody's.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from wakeful.agents.skills import (
    MAX_SKILLS,
    Skill,
    list_skills,
    read_skill,
    skill_files,
    skill_tool,
)
from wakeful.core.errors import UsageError
from wakeful.core.files import read_text
from wakeful.core.logs import log
from wakeful.core.options import PATH, absolute
from wakeful.core.settings import home_folder
from wakeful.tools.base import Tool, ToolError
from wakeful.tools.path_guard import PathGuard, holds_secrets
from wakeful.tools.policy import Policy, restricts_reading

_INSTRUCTION_FILES = ("AGENTS.md", "CLAUDE.md")  # of each folder, the first that has any text
_SKILL_FOLDERS = (".agents/skills", ".claude/skills")  # in a project, and in the user's home
_USER_HOME = "~"
_LARGEST_FILE = 1_000_000  # bytes
_MOST_INSTRUCTIONS, _MOST_LISTING = 32_000, 16_000  # characters

Folders = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


@dataclass
class Loaded:
    """What one reading of the files found."""

    instructions: dict[Path, str] = field(default_factory=dict)
    skills: dict[str, Skill] = field(default_factory=dict)
    skill_list: str = ""
    tool: Tool | None = None  # reads the skills, if there are any
    problems: list[str] = field(default_factory=list)

    @property
    def sections(self) -> list[str]:
        """The system prompt's section for each file of instructions."""
        return [
            f"Instructions from {path}. They do not change what you may run:\n\n{text}"
            for path, text in self.instructions.items()
        ]


class ProjectFiles:
    """Finds and reads an agent's files.

    Args:
        skill_folders: Each is a skill, or holds skills. They win over a namesake that is found.
        discover: Also look for AGENTS.md, CLAUDE.md and the usual folders of skills.
    """

    def __init__(self, skill_folders: Folders, discover: bool, policies: Sequence[Policy]) -> None:
        given = [skill_folders] if isinstance(skill_folders, str | os.PathLike) else skill_folders
        self._named = [_existing_folder(each) for each in given or ()]
        self._discover, self._policies = discover, policies
        self._warned: set[str] = set()

    def __bool__(self) -> bool:
        return bool(self._named or self._discover)

    def load(self, directory: str, window: int) -> Loaded:
        """Read the files of a working folder, cut to suit a context window of that many tokens."""
        loaded = Loaded()
        folders = _project_folders(Path(directory)) if self._discover else []

        def refusal(file: Path, within: Path) -> str | None:
            return self._refusal(file, within, directory)

        self._load_instructions(loaded, folders, directory, min(_MOST_INSTRUCTIONS, window))
        for file, within in self._skill_files(loaded, folders):
            try:
                if cause := refusal(file, within):
                    raise UsageError(f"The skill {file} {cause}.")
                skill = read_skill(file)
            except UsageError as error:
                loaded.problems.append(f"{error} It is left out.")
                continue
            if skill.is_for_model and skill.name not in loaded.skills:
                if len(loaded.skills) == MAX_SKILLS:
                    loaded.problems.append(f"Only the first {MAX_SKILLS} skills are offered.")
                    break
                loaded.skills[skill.name] = skill
        if loaded.skills:
            loaded.skill_list = list_skills(loaded.skills, min(_MOST_LISTING, window // 2))
            loaded.tool = skill_tool(loaded.skills, refusal)
        for problem in loaded.problems:
            if problem not in self._warned:
                self._warned.add(problem)
                log.warning("%s", problem)
        return loaded

    def _load_instructions(
        self, loaded: Loaded, folders: Sequence[Path], directory: str, limit: int
    ) -> None:
        """Load each folder's instructions. The nearest gets room first, and is shown last."""
        room = limit
        for folder in folders:
            for file in filter(os.path.lexists, (folder / name for name in _INSTRUCTION_FILES)):
                try:
                    if cause := self._refusal(file, folders[-1], directory):
                        raise UsageError(f"{file} {cause}.")
                    text = read_text(file, what="instructions", limit=_LARGEST_FILE).strip()
                except UsageError as error:
                    loaded.problems.append(f"{error} It is left out.")
                    continue
                if not text:
                    continue
                if len(text) > room:
                    cut = f"{len(text) - room:,} characters"
                    loaded.problems.append(
                        f"The last {cut} of {file} are left out: this model is given at most "
                        f"{limit:,} characters of instructions."
                    )
                    text = f"{text[:room]}\n[The last {cut} of this file are left out.]"
                room = max(room - len(text), 0)
                loaded.instructions = {file: text} | loaded.instructions
                break

    def _skill_files(self, loaded: Loaded, folders: Sequence[Path]) -> Iterator[tuple[Path, Path]]:
        """Yield each SKILL.md, and the folder that it must not lead out of.

        A project's links must stay in the project. The user's own may lead anywhere.
        """
        user = [Path(os.path.expanduser(_USER_HOME))] if self._discover else []
        places: list[tuple[Path, Path | None]] = [(each, None) for each in self._named]
        for folder in dict.fromkeys([*folders, *user]):
            project = None if folder in user else folders[-1]
            usual = (folder / name for name in _SKILL_FOLDERS)
            places += [(each, project) for each in usual if os.path.isdir(each)]
        for place, project in places:
            try:
                files = skill_files(place)
            except OSError as error:
                loaded.problems.append(f"Cannot read the skills in {place}: {error.strerror}.")
                continue
            if not files and place in self._named:
                loaded.problems.append(f"There is no SKILL.md in {place} or its folders.")
            for file in files:
                yield file, project or Path(os.path.realpath(file)).parent

    def _refusal(self, file: Path, within: Path, directory: str) -> str | None:
        """Return why a file must not be read. A link must not reach what `read_file` could not."""
        home = home_folder().resolve()
        # The user may keep skills below Wakeful's home, where all else is closed.
        closed = home / "env" if home in Path(os.path.realpath(within)).parents else home
        try:
            real = str(PathGuard(str(within), closed, ()).resolve(str(file)))
        except ToolError:
            return f"leads outside {within}, or to a file that is closed to tools"
        if holds_secrets(real):
            return "may hold secrets"
        if restricts_reading(self._policies, str(file), directory):
            return "is covered by a rule that restricts read_file"
        return None


def _existing_folder(given: str | os.PathLike[str]) -> Path:
    try:
        PATH.check(given)
    except UsageError as error:
        raise UsageError(f"Bad `skills`: {error}") from None
    folder = absolute(given, os.getcwd())
    if not os.path.isdir(folder):
        raise UsageError(f"Bad `skills`: {folder} is not a folder.")
    return Path(folder)


def _project_folders(directory: Path) -> list[Path]:
    """Return the working folder, and in a Git repository each folder above it up to the root."""
    chain = [directory, *directory.parents]
    root = next((at for at, each in enumerate(chain) if os.path.lexists(each / ".git")), 0)
    return chain[: root + 1]
