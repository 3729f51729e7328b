import re
import shlex

from tests.support.offline import berth
from tests.support.places import REPOSITORY

README = (REPOSITORY / "README.md").read_text()


def test_the_offline_commands_print_what_the_readme_shows(tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(REPOSITORY / "examples")
    monkeypatch.chdir(tmp_path)
    transcript = "".join(re.findall(r"```console\n(.*?)```", README, re.DOTALL))
    runs = re.split(r"^\$ uv run berth ", transcript, flags=re.MULTILINE)[1:]
    assert len(runs) == 4
    for run in runs:
        command, _, shown = run.partition("\n")
        pattern = ".*".join(map(re.escape, shown.split("...\n")))
        assert re.fullmatch(pattern, berth(*shlex.split(command)).stdout, re.DOTALL), command


def test_every_page_is_listed_and_every_link_leads_somewhere():
    for page in (REPOSITORY / "README.md", *REPOSITORY.glob("docs/*.md")):
        assert page.name == "README.md" or f"docs/{page.name}" in README
        for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
