import pytest

from tests.flow_commands.flows import add_flow


@pytest.fixture
def flow(project):
    return add_flow(project)
