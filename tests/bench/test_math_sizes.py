from bench import math_sizes


def test_every_expression_agrees_with_numpy_and_gets_a_line(tmp_path):
    quick = ["--repeat=1", "--pause=1e-6", "--scale=0.01", "--sizes", "1000", "10000000"]
    assert math_sizes.main([*quick, "--markdown", str(tmp_path / "a.md")]) == 0
    table = (tmp_path / "a.md").read_text()
    assert all(f"| `{text}` |" in table for text in math_sizes.EXPRESSIONS + math_sizes.SMALL_CALLS)
