from pathlib import Path

from kgflat.recipes import with_recipes

RECIPE = "experiments/kg-s2s/wn18rr.yaml"


def test_shipped_recipes_stand_in_only_for_files_that_the_user_lacks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shipped = str(Path(__file__).parents[1] / RECIPE)
    others = ["experiments/none.yaml", "--out=experiments/kg-s2s", "README.md"]
    assert with_recipes([RECIPE, f"--config={RECIPE}", *others]) == [shipped, f"--config={shipped}", *others]
    Path(RECIPE).parent.mkdir(parents=True)
    Path(RECIPE).touch()
    assert with_recipes([RECIPE]) == [RECIPE]
