import pytest

from hangwatch.bundle.baseline import locate_baseline
from hangwatch.bundle.folder import RunFolder
from hangwatch.errors import UserError
from hangwatch.model.rank import Progress
from hangwatch.model.run import Incident, Run, Summary
from hangwatch.model.speed import Speed
from hangwatch.model.verdict import Verdict

SPEED = Speed(step=0.04, usual=Progress(steps=250, seconds=10))
SLOWDOWN = Incident(1, "job", "", Verdict("slowdown", "unknown", "likely", "", ""))


def stored(path, speed=SPEED, status=0, incidents=()):
    path.mkdir()
    run = Run("id", "job", (), "", status=status, speed=speed)
    RunFolder(path).write_summary(Summary(run, incidents))
    return path


def test_of_many_runs_the_baseline_is_the_latest_that_went_well(tmp_path):
    stored(tmp_path / "1")
    good = stored(tmp_path / "2")
    stored(tmp_path / "3", incidents=(SLOWDOWN,))
    stored(tmp_path / "4", status=1)
    stored(tmp_path / "5", speed=None)
    assert locate_baseline(tmp_path) == good


def test_a_run_that_is_named_is_the_baseline_however_it_ended(tmp_path):
    run = stored(tmp_path / "run", status=143)
    assert locate_baseline(run) == locate_baseline(run / "summary.json") == run


@pytest.mark.parametrize(
    ("name", "complaint"),
    [("absent", "there is no folder"), ("short", "too few steps"), ("", "no run under")],
)
def test_a_baseline_that_will_not_do_is_refused_with_the_reason(tmp_path, name, complaint):
    stored(tmp_path / "short", speed=None)
    with pytest.raises(UserError, match=complaint):
        locate_baseline(tmp_path / name)
