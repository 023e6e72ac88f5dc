"""The golden reports themselves. WRITE_GOLDEN=1 writes each case again as its test runs."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from msgspec.structs import replace

from hangwatch.model.verdict import Verdict
from tests.golden import wording
from tests.harness import ROOT


def test_every_case_belongs_to_a_test():
    def has_test(name):
        file, function = re.match(r"(.+?)::(\w+)", name).groups()
        return (ROOT / file).exists() and f"def {function}(" in (ROOT / file).read_text()

    texts = [path.read_text(encoding="utf-8") for path in wording.FOLDER.glob("*.txt")]
    names = [name for text in texts for name in wording.cases_in(text)]
    assert names
    assert [name for name in names if not has_test(name)] == [], "delete or rename these cases"


def test_other_advice_fails_until_it_is_written(tmp_path, monkeypatch):
    verdict = Verdict("hang", "unknown", "likely", "nothing moves", "wait.")
    monkeypatch.setattr(wording, "FOLDER", tmp_path)
    monkeypatch.setenv(wording.SWITCH, "1")
    wording.assert_golden("hangs", verdict)
    monkeypatch.delenv(wording.SWITCH)
    wording.assert_golden("hangs", verdict)
    with pytest.raises(AssertionError, match=wording.SWITCH):
        wording.assert_golden("hangs", replace(verdict, next="restart."))


def test_writers_side_by_side_lose_no_case(tmp_path):
    path, cases = tmp_path / "hangs.txt", {f"case {n}": f"verdict {n}" for n in range(40)}
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda name: wording.write_case(path, name, cases[name]), cases))
    assert wording.cases_in(path.read_text()) == cases
