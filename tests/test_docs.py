"""The README and the manual say what the product does."""

import os
import re
import runpy
import shlex
import signal
import subprocess
import time
from pathlib import Path

import pytest
from test_tutorials import DOCS

from mvml_jax.cli.main import main
from mvml_jax.models import registry
from mvml_jax.models.auto import stack

README = DOCS.parent / "README.md"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def test_the_readmes_first_command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    command = next(line for block in blocks(README, "sh") for line in block.splitlines() if line.startswith("mvml"))
    assert main(shlex.split(command, comments=True)[1:]) == 0
    rows = re.findall(r"^(\w+) +(\d+)/\2 +(0\.\d+)", capsys.readouterr().out, re.MULTILINE)
    assert [name for name, *_ in rows] == re.search(r"--method=(\S+)", command)[1].split(",")
    assert min(float(precision) for *_, precision in rows) > 0.6


@pytest.mark.parametrize(
    ("page", "name"), [(README, "scores"), (DOCS / "evaluate.md", "results"), (DOCS / "architecture.md", "scores")]
)
def test_python_examples_run(page, name, tmp_path, monkeypatch):
    monkeypatch.setattr(stack, "EXPERTS", dict(stack.EXPERTS))
    monkeypatch.chdir(tmp_path)
    names = {}
    for code in blocks(page, "python"):
        exec(code, names)
    assert name in names
    if page == README:
        assert names["suspects"].loc[0, ["row", "label"]].tolist() == [8, "billing"]


def test_the_api_reference_is_current():
    script = runpy.run_path(str(DOCS.parent / "experiments/api_reference.py"))
    assert script["PAGE"].read_text(encoding="utf-8") == script["page"](), "run python experiments/api_reference.py"


def test_links_lead_to_files_and_the_readme_lists_every_page():
    for page in [README, *DOCS.glob("*.md")]:
        prose = re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
        for target in re.findall(r"\]\((?!http)([^)#]+)", prose):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
    assert [page.name for page in DOCS.glob("*.md") if f"docs/{page.name}" not in README.read_text()] == []


@pytest.mark.parametrize("name", [name for name in registry.METHODS if name != "auto"])
def test_every_setting_is_documented(name):
    page = "".join((DOCS / f"{stem}.md").read_text(encoding="utf-8") for stem in ("methods", "rehc", "baselines"))
    assert [setting for setting in registry.settings_of(registry.create(name)) if f"`{setting}`" not in page] == []


@pytest.mark.parametrize("script", [0, 1])
@pytest.mark.parametrize("cancelled", [False, True])
def test_the_slurm_scripts_requeue_near_the_time_limit_and_not_after_scancel(script, cancelled, tmp_path):
    stand_ins = {
        "mvml": "trap 'sleep 0.2; exit 75' TERM; echo $$ > task; touch ready; while :; do sleep 0.05; done",
        "srun": 'exec "$@"',
        "scancel": "kill -TERM $(cat task)",
        "scontrol": 'echo "$@"',
    }
    for name, code in stand_ins.items():
        (tmp_path / name).write_text(f"#!/bin/bash\n{code}\n")
        (tmp_path / name).chmod(0o755)
    script = [block for block in blocks(DOCS / "batch-jobs.md", "sh") if "#SBATCH" in block][script]
    warning = signal.Signals["SIG" + re.search(r"--signal=B:(\w+)@", script)[1]]
    environment = os.environ | {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}", "SLURM_JOB_ID": "7"}
    environment |= {} if "srun" in script else {"SLURM_ARRAY_JOB_ID": "7", "SLURM_ARRAY_TASK_ID": "0"}
    requeued = "requeue 7\n" if "srun" in script else "requeue 7_0\n"
    with subprocess.Popen(["bash", "-c", script], cwd=tmp_path, env=environment, stdout=-1, text=True) as job:
        while not Path(tmp_path, "ready").exists() and job.poll() is None:
            time.sleep(0.01)
        job.send_signal(signal.SIGTERM if cancelled else warning)
        if cancelled:
            os.kill(int(Path(tmp_path, "task").read_text()), signal.SIGTERM)
        assert job.communicate(timeout=60)[0] == ("" if cancelled else requeued) and job.returncode == 75
