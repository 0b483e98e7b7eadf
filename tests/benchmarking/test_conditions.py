import polars as pl

import tenor
from tenor.benchmarking import conditions


def test_rows_share_erased_words_and_seeds_and_rates_dont(tiny_encoder, tmp_path, monkeypatch):
    table = {
        "text": [f"{word} " * count for count in range(2, 17) for word in ("good", "bad")],
        "label": ["positive", "negative"] * 15,
        "split": ["train", "valid", "test"] * 10,
    }
    pl.DataFrame(table).write_csv(tmp_path / "posts.csv")
    (tmp_path / "plan.toml").write_text(f"""
        seeds = [0, 1]
        conditions = ["", "steps=0.3", "steps=0.6"]
        methods = [{{ name = "one", settings = {{ epochs = 1 }} }}, {{ name = "other", settings = {{ epochs = 2 }} }}]
        data.posts = {{ input = "posts.csv", text_encoder = '{tiny_encoder}' }}
    """)
    calls, lose = [], conditions.lose
    monkeypatch.setattr(conditions, "lose", lambda *given: calls.append((given[1].step_rate, given[2])) or lose(*given))
    tenor.benchmark(tmp_path / "plan.toml", tmp_path / "out")
    assert sorted(calls) == [(0.3, 0), (0.3, 1), (0.6, 0), (0.6, 1)]
