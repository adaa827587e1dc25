import pytest

from seeknal_dagster.editing.inline_secrets import find_inline_secrets


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("a.yml", "params:\n  password: tr0ub4dor"),
        ("a.yml", "params: {user: app, Password: 'tr0ub4dor'}"),
        ("a.yml", "password:\r\n  tr0ub4dor\r\n"),
        ("a.yml", "api_key: >-\n  tr0ub4dor"),
        ("a.yml", "password: 123456"),
        ("a.yml", "password: ${PG_PASSWORD:tr0ub4dor}"),
        ("a.yml", "connection: postgresql://app:tr0ub4dor@db/shop"),
        ("a.yml", "connection: host=db password=tr0ub4dor"),
        ("a.yml", "url: https://example.invalid/a?access_token=tr0ub4dor"),
        ("a.yml", "headers:\n  Authorization: Bearer tr0ub4dor"),
        ("a.py", 'connect(user="app", password="tr0ub4dor")'),
        ("a.py", "API_TOKEN: str = 'tr0ub4dor'"),
        ("a.py", 'os.environ["AWS_SECRET_ACCESS_KEY"] = "tr0ub4dor"'),
        ("a.py", 'KEY = """-----BEGIN RSA PRIVATE KEY-----'),
        ("a.sql", '-- @param token: text = "tr0ub4dor"'),
        ("a.sql", "-- @param token: text = tr0ub4dor"),
        ("a.sql", "CREATE SECRET (TYPE s3, KEY_ID 'a', SECRET 'tr0ub4dor')"),
        ("flow.json", '{"params": {"secret": "tr0ub4dor"}}'),
        ("components/a.json", '{\n  "api_key": {\n    "default": "tr0ub4dor",'),
    ],
)
def test_credential_is_reported_without_its_value(file, text):
    [diagnostic] = find_inline_secrets({file: text.encode()})
    assert "tr0ub4dor" not in str(diagnostic)


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("a.yml", "params: {password: '${PG_PASSWORD}'}\nsecret: ${KEY}\ntoken: $TOKEN"),
        ("a.yml", "password: '{{ env:PG_PASSWORD }}'\nsecret: ''\nauth: null"),
        ("a.yml", "connection: postgresql://app:${PG_PASSWORD}@db/shop"),
        ("a.yml", "columns:\n  password_hash: The salted hash"),
        ("a.yml", "headers:\n  Authorization: Bearer ${TOKEN}"),
        ("a.yml", "password_env: PG_PASSWORD"),
        ("a.py", 'connect(password=password, token=os.environ["TOKEN"])'),
        ("a.py", 'url = f"postgresql://app:{password}@db/shop?token={token}"'),
        ("a.py", 'if kind == "password":\n    pass'),
        ("a.sql", '-- @param secret: secret(connection) = ""'),
        ("a.sql", "SELECT * FROM oracle_query({{ secret }}, 'x') WHERE a.token=b.token"),
        ("documentation.json", '{"columns": {"a:b": {"password": "A salted hash."}}}'),
    ],
)
def test_references_and_descriptions_are_not_reported(file, text):
    assert find_inline_secrets({file: text.encode()}) == []


def test_export_rejects_credentials_unless_exempted(project):
    project.write_file(".env", "PG_PASSWORD=postgres\n")
    project.write_file("profiles-prod.yml", "connections: {db: {password: c0rrect-h0rse}}\n")
    project.add_sql_node("leak", "SELECT 'c0rrect-h0rse' AS a")
    project.add_sql_node("plain", "SELECT 'postgres' AS a")
    project.add_sql_node("word", "SELECT 1", params={"token": "comma"})
    stderr = project.invoke_cli("export", code=2).err
    assert "leak.yml:3" in stderr and "word.yml:4" in stderr and "2 errors" in stderr
    assert "c0rrect-h0rse" not in stderr
    assert not (project.root / "target").exists()

    project.add_sql_node("leak", "SELECT 1 AS a")
    project.invoke_cli("export", "--not-secret", "seeknal/transforms/word.yml:4")
