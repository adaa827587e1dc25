import pytest

from tests.versions.pipelines import configure_s3_store


@pytest.fixture(params=["parquet", "duckdb", pytest.param("s3", marks=pytest.mark.slow)])
def any_store(request, project):
    """The same project, once on each store and on S3."""
    if request.param == "s3":
        configure_s3_store(project, request.getfixturevalue("s3"))
    else:
        project.configure(store=request.param)
    return project
