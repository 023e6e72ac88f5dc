import pytest

from tests.golden.wording import assert_golden
from tests.why.virtual_waits import VERDICTS


@pytest.mark.parametrize("name", VERDICTS)
def test_the_verdict_explains(name):
    assert_golden("waits", VERDICTS[name]())
