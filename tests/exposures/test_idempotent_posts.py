import pytest

from tests.receiver import run_receiver


class FailingPosts(list):
    """The server's `posts`. It answers 500 to the post with the index `failing_index`."""

    def __init__(self, server, failing_index):
        self.server, self.failing_index = server, failing_index

    def append(self, post):
        self.server.status = 500 if len(self) == self.failing_index else 200
        super().append(post)


@pytest.fixture
def server(project):
    with run_receiver() as server:
        params = {"url": server.url, "batch_size": 2}
        project.add_node("exposure", "api", ["source.rows"], type="api", params=params)
        yield server


def set_rows(project, *numbers):
    project.add_csv_source("rows", "n\n" + "".join(f"{n}\n" for n in numbers))


def list_keys(server):
    return [post["headers"].get("Idempotency-Key") for post in server.posts]


def test_a_rerun_after_a_failure_repeats_each_key_with_its_rows(project, server):
    server.posts = FailingPosts(server, 1)
    set_rows(project, 1, 1, 1, 1, 5)
    project.run(code=1)
    set_rows(project, 5, 1, 1, 1, 1)
    project.run()
    keys, bodies = list_keys(server), [post["body"] for post in server.posts]
    assert len(set(keys[2:])) == 3
    assert (keys[:2], bodies[:2]) == (keys[2:4], bodies[2:4])


def test_the_same_rows_are_posted_again_only_after_other_rows(project, server):
    for numbers in ([1, 2], [2, 1], [3], [1, 2]):
        set_rows(project, *numbers)
        project.run("--full")
    assert [post["body"]["rows"] for post in server.posts] == [2, 1, 2]
    assert len(set(list_keys(server))) == 3


def test_undoing_a_delivery_that_failed_midway_posts_the_earlier_rows(project, server):
    server.posts = FailingPosts(server, 2)
    for numbers, code in (([1], 0), ([2, 3, 4], 1), ([1], 0)):
        set_rows(project, *numbers)
        project.run(code=code)
    assert server.posts[-1]["body"]["data"] == [{"n": 1}]
    assert len(set(list_keys(server))) == 4
