import pytest

from seeknal_dagster.common import secrets
from seeknal_dagster.connectors.http.webhooks import WebhookError, post_json
from tests.receiver import run_receiver


def test_json_arrives_with_the_login_and_without_known_secrets():
    secrets.register_secret('pa"ss-word-41')
    with run_receiver() as server:
        url = server.url.replace("://", "://ann:p%40ss@") + "/hook/é x?key=a%2Fb"
        post_json(url, {"text": ['bad pa"ss-word-41'], "rows": 3})
    (post,) = server.posts
    assert post["path"] == "/hook/%C3%A9%20x?key=a%2Fb"
    assert post["body"] == {"text": [f"bad {secrets.MASK}"], "rows": 3}
    assert post["headers"]["Authorization"] == "Basic YW5uOnBAc3M="


@pytest.mark.parametrize(
    ("status", "cause"),
    [(404, "answered 404 Not Found"), (302, "answered 302 Found"), (None, "within 0.5s")],
)
def test_an_http_error_names_only_the_host(status, cause):
    with run_receiver(status) as server, pytest.raises(WebhookError) as raised:
        post_json(f"{server.url}/T0KEN?sig=S1GN", {}, timeout=30 if status else 0.5)
    assert cause in str(raised.value)
    assert "127.0.0.1" in str(raised.value)
    assert "T0KEN" not in str(raised.value) and "S1GN" not in str(raised.value)
    assert raised.value.__context__ is None


@pytest.mark.parametrize("url", ["T0KEN", "file:///T0KEN", "http:///T0KEN", "http://[T0KEN"])
def test_an_invalid_url_is_not_echoed(url):
    with pytest.raises(WebhookError, match=r"^The webhook's URL is not valid\. Write it as"):
        post_json(url, {})
