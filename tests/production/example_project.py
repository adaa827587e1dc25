import shutil

from tests.projects import REPOSITORY, ProjectBuilder


def copy_example_project(root):
    project = ProjectBuilder(root)
    ignored = shutil.ignore_patterns(".seeknal-dagster", "target", "__pycache__")
    shutil.copytree(REPOSITORY / "example_project", root, ignore=ignored, dirs_exist_ok=True)
    return project
