from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest
from scored_tables import MONDAY, scored, teams_over_time

import tenor


def test_a_groups_figures_are_the_hand_worked_ones():
    table = tenor.summary(scored([-2, 0, 2, 2, 2, 2, None, 1, None], team=list("aaaaaaabc")), by="team")
    assert table.columns == ["team", "count", "score", "low", "high", "negative", "neutral", "positive"]
    # The squared deviations sum to 14, and two prior rows add 3 + 1² each. With 7 degrees of freedom, t is 2.3646.
    reach = 2.3646 * (22 / 7 / 6) ** 0.5
    assert table.row(0)[1:] == pytest.approx((6, 1, 1 - reach, 1 + reach, 1 / 6, 1 / 6, 4 / 6), abs=1e-3)
    assert table.row(1) == ("b", 1, 1, -3, 3, 0, 0, 1)
    assert table.row(2) == ("c", 0, *[None] * 6)


def test_three_rows_that_agree_dont_look_certain_but_three_hundred_do():
    few, many = (tenor.summary(scored([-1.0] * count)).row(0, named=True) for count in (3, 300))
    assert few["high"] > 0
    assert many["high"] < -0.95


def test_the_interval_covers_the_true_mean():
    random, size, groups = np.random.default_rng(0), 5, 2000
    scores = random.choice([-2.5, 0, 2], size * groups, p=[0.15, 0.25, 0.6])
    table = tenor.summary(scored(scores, group=np.arange(groups).repeat(size)), by="group")
    assert ((table["low"] < 0.825) & (table["high"] > 0.825)).mean() > 0.95


def test_groups_are_named_in_any_case_sorted_naturally_and_keep_their_blanks():
    table = tenor.summary(
        scored([0] * 5, Floor=["10", "2", " 2 ", "", None], count=list("xxxxx")), by=["floor", "count"]
    )
    assert table.select("Floor", "input_count", "count").rows() == [("2", "x", 2), ("10", "x", 1), (None, "x", 2)]
    with pytest.raises(tenor.TenorError, match=r"'flor'.*Floor"):
        tenor.summary(scored([0], Floor=["1"]), by="flor")


@pytest.mark.parametrize(
    "dates",
    [
        ["2026-11-01T23:30:00-08:00", "2026-11-02 00:10", "2026-11-30"],
        ["01/11/2026", "2/11/2026 09:15", "30/11/2026"],
        ["11/1/26 3:00 PM", "11/2/26", "11/30/26"],
        ["01.11.2026", "2.11.26", "30.11.2026"],
        ["Nov 1, 2026", "Monday, 2 November 2026 at 10:00", "30-Nov-26"],
        ["1793534400.000200", "1793620800000", "20261130"],
        [date(2026, 11, 1), date(2026, 11, 2), date(2026, 11, 30)],
    ],
)
def test_dates_are_read_as_people_write_them_and_weeks_start_on_monday(dates):
    table = scored([0] * 4, Date=[*dates, None])
    assert tenor.summary(table, by="week")["week"].cast(str).to_list() == [
        "2026-10-26",
        "2026-11-02",
        "2026-11-30",
        None,
    ]
    assert tenor.summary(table, by="month").select("month", "count").rows() == [(date(2026, 11, 1), 3), (None, 1)]


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"date": ["01/02/2026", "03/04/2026", "05/06/2026"]}, "01/02/2026"),
        ({"date": ["2026-01-01", "2026-01-02", "soon"]}, "soon"),
        ({"opened": ["2026-01-01"] * 3, "closed": ["2026-02-01"] * 3}, "opened, closed"),
        ({"phone": ["1793534400"] * 3}, "column of dates"),
    ],
)
def test_doubtful_dates_are_refused_only_where_they_are_needed(columns, cause):
    with pytest.raises(tenor.TenorError, match=cause):
        tenor.summary(scored([0] * 3, **columns), by="day")
    assert tenor.summary(scored([0] * 3, **columns))["count"][0] == 3


def test_the_column_of_dates_can_be_named():
    table = scored([0], opened=["2026-01-01"], closed=["2026-02-03"])
    assert tenor.summary(table, by="day", columns={"time": "closed"})["day"][0] == date(2026, 2, 3)


def test_the_group_that_got_worse_is_named_with_its_date_and_one_that_got_better_is_not():
    worse = tenor.summary(teams_over_time(drop=1.5), by="team").drop_nulls("worse_since")
    assert worse["team"].to_list() == ["billing"]
    assert abs(worse["worse_since"][0] - (MONDAY + timedelta(56))) <= timedelta(7)
    weeks = tenor.summary(teams_over_time(drop=1.5), by=["team", "week"])
    assert len(weeks) == 48 and weeks.drop_nulls("worse_since")["week"].min() >= MONDAY + timedelta(49)
    assert not tenor.summary(teams_over_time(drop=-1.5), by="team")["worse_since"].count()


@pytest.mark.parametrize("is_tied", [False, True])
def test_shuffled_scores_seldom_raise_the_alarm(is_tied):
    table = teams_over_time(rows=200, drop=1.5)
    scores = np.where(np.arange(200) < 10, -2.5, 0) if is_tied else table["score"].to_numpy()
    shuffles = (table.with_columns(score=np.random.default_rng(seed).permutation(scores)) for seed in range(100))
    assert sum(tenor.summary(shuffled, by="team")["worse_since"].count() > 0 for shuffled in shuffles) <= 5


def test_one_angry_thread_is_not_a_decline():
    calm = teams_over_time(rows=200).with_columns(thread="id")
    quarrel = scored([-2.5] * 40, time=["2026-03-29"] * 40, thread=["quarrel"] * 40)
    table = pl.concat([calm, quarrel], how="diagonal")
    assert tenor.summary(table)["worse_since"][0] is None
    assert tenor.summary(table.drop("thread"))["worse_since"][0] is not None


@pytest.mark.parametrize("suffix", ["csv", "tsv", "jsonl", "parquet", "xlsx"])
def test_the_command_reads_what_predict_writes(cli, tmp_path, suffix):
    from tenor.reports.tables import write_table

    table = teams_over_time(drop=1.5)
    write_table(table, tmp_path / f"scores.{suffix}")
    status, printed, notices = cli("summary", f"scores.{suffix}", "--by", "team", "--out", "teams.parquet")
    assert (status, printed) == (0, ""), notices
    assert "billing" in notices and "mobile" not in notices, notices
    assert pl.read_parquet(tmp_path / "teams.parquet").equals(tenor.summary(table, by="team"))


def test_raw_input_is_scored_first_even_with_a_column_called_score(cli, tmp_path):
    rows = "Comment,score,label,who\nI love it.,1,positive,a\nWonderful!,2,negative,a\nThis is awful.,90,positive,b\n"
    (tmp_path / "raw.csv").write_text(rows)
    options = ("--column", "text=Comment", "--by", "who")
    status, _, notices = cli("summary", "raw.csv", *options, "--out", "who.csv", "--report", "who.html")
    assert status == 0, notices
    assert pl.read_csv(tmp_path / "who.csv").select("who", "count", "positive").rows() == [("a", 2, 1), ("b", 1, 0)]
    assert "This is awful." in (tmp_path / "who.html").read_text()
    status, _, notices = cli("summary", "raw.csv", *options, "--by", "nobody")
    assert status == 2 and "nobody" in notices, notices
    assert cli("summary", "raw.csv", *options, "--out", "raw.csv", "--force")[0] == 2
