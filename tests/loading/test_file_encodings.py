from tests.projects import ProjectBuilder


def test_bom_crlf_key_case_and_special_paths_are_accepted(tmp_path):
    project = ProjectBuilder(tmp_path / "env=prod" / "Rådhus [old] it's")

    def write_with_bom_and_crlf(name, text):
        project.write_file(name, b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())

    project.write_file("data/år 1.csv", "env,n\ndev,1\n")
    write_with_bom_and_crlf("seeknal_project.yml", "Name: demo\n")
    write_with_bom_and_crlf(".env", "GREETING=hei\n")
    write_with_bom_and_crlf(
        "seeknal/a b.YAML", "Kind: Source\nName: raw\nSource: CSV\nTable: data/år 1.csv\ninputs:\n"
    )
    write_with_bom_and_crlf(
        "seeknal/t.yml",
        "---\nkind: transform\nname: 007\nTags: daily\nInputs:\n  - Ref: source.raw\n"
        "params: {country: no, code: 00731, one: '1', release: 1.10, flag: yes}\n"
        "transform: |\n  SELECT env, '{{ country }}' AS a, '{{ code }}' AS b, '{{ one }}' AS c,\n"
        "    '{{ release }}' AS d, {{ flag }} AS e, '{{ env:GREETING }}' AS f FROM input_0\n",
    )
    write_with_bom_and_crlf(
        "seeknal/p.py",
        '# /// script\n# dependencies = ["pandas"]\n# ///\nfrom seeknal.pipeline import transform\n'
        '@transform()\ndef blå(ctx):\n    return ctx.ref("transform.007")\n',
    )

    project.run("--tags", "daily")
    project.run()

    assert project.read_rows("transform.blå") == [("dev", "no", "00731", "1", "1.10", True, "hei")]
