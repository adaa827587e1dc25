PANDAS = "import numpy as np\nimport pandas as pd"
FRAME_FACTORY = """
def build_frame(with_duration):
    timestamps = pd.Series(pd.to_datetime(["2026-03-31 23:30", "2026-01-01 00:30", None]))
    frame = pd.DataFrame({
        "local": timestamps.dt.tz_localize("Europe/Oslo"),
        "month": timestamps.dt.to_period("M"),
        "week": timestamps.dt.to_period("W"),
        "size": pd.Categorical(["l", "s", None], ["s", "m", "l"], ordered=True),
        "grade": pd.Categorical([1, 3, None], [3, 2, 1], ordered=True),
        "city": pd.Categorical(["Oslo", "Bergen", "Oslo"]),
        "unset": pd.Categorical([None] * 3, ["a"]),
        "bin": pd.cut([12, 7, np.nan], [0, 5, 10, 20]),
    })
    if with_duration:
        return frame.assign(age=timestamps.max() - timestamps)
    return frame
"""


def test_zones_periods_and_categories_reach_the_next_python_node(each_store):
    project, cases = each_store, {"plain": False, "timed": True}
    project.write_file("frames.py", PANDAS + FRAME_FACTORY)
    top = f"{PANDAS}\nfrom frames import build_frame"
    for name, with_duration in cases.items():
        project.add_python_node(name, f"return build_frame({with_duration})", top=top, cache=True)
    project.run()
    for name, with_duration in cases.items():
        body = f"""
            frame, expected = ctx.ref("transform.{name}"), build_frame({with_duration})
            expected["bin"] = expected["bin"].cat.rename_categories(str)
            pd.testing.assert_frame_equal(frame, expected)
            return frame.sort_values("size")[["size", "month", "bin"]]
        """
        project.add_python_node(f"{name}_read", body, top=top)
    project.run()
    for name in cases:
        assert project.read_rows(f"{name}_read") == [
            ("s", "2026-01", "(5, 10]"), ("l", "2026-03", "(10, 20]"), (None, None, None),
        ]  # fmt: skip


def test_categories_and_periods_that_were_appended_later_are_kept(project):
    for label, unit in (("b", "M"), ("a", "D")):
        body = f"""return pd.DataFrame({{
            "label": pd.Categorical([{label!r}], ordered=True),
            "period": pd.PeriodIndex(["2026-01-15"], freq={unit!r}),
        }})"""
        project.add_python_node("appended", body, top=PANDAS, mode="append")
        project.add_python_node("read", "return ctx.ref('transform.appended')")
        project.run()
    assert project.read_rows("read") == [("b", "2026-01"), ("a", "2026-01-15")]


def test_an_error_on_a_nullable_column_suggests_a_conversion(project):
    project.add_csv_source("rides", "id,stars\n1,5\n2,\n3,2\n")
    idioms = [
        "np.where(stars > 3, 1, 0)",
        "np.select([stars > 3], [1], 0)",
        "stars.fillna(stars.mean())",
        "(stars > 3).astype(int)",
    ]
    for index, idiom in enumerate(idioms):
        for name, conversion in (("failing", ""), ("fixed", ".astype(float)")):
            body = "stars = ctx.ref('source.rides', dtype_backend='numpy_nullable').stars"
            body += f"{conversion}\n"
            body += f"return pd.DataFrame({{'x': {idiom}}})"
            project.add_python_node(f"{name}{index}", body, top=PANDAS)
    result = project.run(code=1)
    assert result.computed == {"source.rides", *(f"transform.fixed{n}" for n in range(4))}
    assert (result.out + result.err).count('frame["name"].astype(float)') == len(idioms)
