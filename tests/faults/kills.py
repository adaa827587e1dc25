"""SIGKILL at seeded source lines. SEEKNAL_DAGSTER_TEST_KILLS=200 runs the full set."""

import os
import random
import shutil
import signal
from contextlib import nullcontext
from functools import partial

from tests.faults.injection import kill_process, run_forked, select_lines

KILL_COUNT = int(os.environ.get("SEEKNAL_DAGSTER_TEST_KILLS", 12))


def iterate_kills(
    project, tmp_path, command, share, functions=None, favored=(), beside=nullcontext
):
    """Yield after each kill of `command`, which starts from the same files every time.

    Args:
        project: The project, in the state before the command.
        tmp_path: For a copy of that state, and for the log.
        command: The command's arguments.
        share: The fraction of KILL_COUNT to run.
        functions: The functions to kill in. None is any traced line.
        favored: Functions in which a kill is six times as likely as elsewhere.
        beside: Returns a context manager that surrounds each killed command.
    """
    before, log = tmp_path / "before", tmp_path / "log"
    shutil.copytree(project.root, before)
    first_result = run_forked(project, command, log)
    assert first_result.code == 0, first_result.output
    visits = first_result.visits
    lines = sorted(select_lines(visits, functions) if functions else visits)
    favored_lines = select_lines(visits, set(favored))
    weights = [6 if line in favored_lines else 1 for line in lines]
    generator, tried, kill_count = random.Random(project.settings["store"]), set(), 0
    while kill_count < max(1, round(KILL_COUNT * share)):
        (line,) = generator.choices(lines, weights)
        visit = generator.randint(1, visits[line])
        delay = generator.choice([0, 10 ** generator.uniform(-4, -1.5)])
        if (line, visit, delay) in tried:
            continue
        tried.add((line, visit, delay))
        shutil.rmtree(project.root)
        shutil.copytree(before, project.root)
        with beside():
            result = run_forked(project, command, log, line, visit, partial(kill_process, delay))
        if result.code == 0:
            continue  # its threads did not reach that line
        assert result.code == -signal.SIGKILL, result.output
        print(f"Killed {delay:.4f}s after visit {visit} to {line}")
        kill_count += 1
        yield
