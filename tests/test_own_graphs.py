import math

import kgflat


def test_loops_missing_dates_unseen_entities_and_long_descriptions_train(backbone, tmp_path):
    files = {
        "train.csv": "a,r,a,2014-05-13\na,r,b,\nb,r,c,2014-05-20\nc,r,a,2014-06-01\n",
        "test.csv": "a,r,new,2014-06-02\nc,r,c,\n",
        "entity2textlong.txt": "a\t" + "very long " * 20_000,
    }
    for file, text in files.items():
        (tmp_path / file).write_text(text)
    kgflat.fit(tmp_path, tmp_path / "run", backbone=backbone, max_steps=2)
    model = kgflat.load(tmp_path / "run")
    assert [each.entity for each in model.predict(head="a", relation="r", k=4) if each.known] == ["b"]
    assert all(map(math.isfinite, model.score(model.graph.facts("test"))))
    assert kgflat.evaluate(model, split="test")["hits@10"] == 1
