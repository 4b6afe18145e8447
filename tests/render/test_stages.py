from types import SimpleNamespace

from tfscope.render.html.pipelines import last_stages
from tfscope.render.stages import shown_stages
from tfscope.report.machine import Stage


def test_a_cache_is_one_stage_although_it_is_traced_twice():
    paths = ["Batch", "Batch::MemoryCache", "Batch::MemoryCacheImpl", "Batch::MemoryCacheImpl::Map"]
    stages = [Stage(path.rpartition(":")[2], None, 0.0, False, path=path) for path in paths]
    assert [stage.name for stage in shown_stages(stages)] == ["Batch", "MemoryCacheImpl", "Map"]


def drawn(box):
    return (box.name, box.facts, *map(drawn, box.inputs))


def diagram(*stages):
    pipeline = [
        Stage(path.rpartition(":")[2], None, 1.0, False, path=path, file="a.py", line=line, built_in=built_in)
        for path, line, built_in in stages
    ]
    report = SimpleNamespace(pipeline=pipeline, causes=[], wall_s=1.0)
    return [drawn(box) for box in last_stages(report)]


def test_pipelines_that_end_alike_are_drawn_apart_and_each_has_all_its_stages():
    boxes = diagram(("Batch", 3, 0), ("Batch::Shuffle", 2, 0), ("Batch::Shuffle::Rows", 1, 0), ("Batch::Rows", 7, 1))
    assert boxes == [
        ("Batch", "1.0 s in 2 pipelines together · a.py:3", ("Shuffle", "1.0 s · a.py:2", ("Rows", "1.0 s · a.py:1"))),
        ("Batch", "1.0 s in 2 pipelines together", ("Rows", "1.0 s · a.py:7")),
    ]


def test_the_inputs_of_a_zip_are_drawn_as_one_pipeline():
    assert diagram(("Zip", 3, 0), ("Zip[0]::Rows", 1, 0), ("Zip[1]::Range", 2, 0)) == [
        ("Zip", "1.0 s · a.py:3", ("Rows", "1.0 s · a.py:1 · into Zip"), ("Range", "1.0 s · a.py:2 · into Zip"))
    ]
