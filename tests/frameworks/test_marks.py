"""hangwatch.step() and hangwatch.section(), in an interpreter that has no hangwatch installed."""

import pytest

import hangwatch
from tests.harness import blamed, python_in


def test_outside_hangwatch_the_calls_do_nothing_but_check_their_arguments():
    with pytest.raises(KeyError), hangwatch.section("checkpoint", timeout="20m"):
        hangwatch.step(samples=32)
        raise KeyError
    with pytest.raises(ValueError, match="soon"), hangwatch.section("checkpoint", timeout="soon"):
        pass


def test_a_section_that_outlasts_its_timeout_is_named_with_the_step(jobs):
    script = jobs.script(
        """
        import time
        import hangwatch

        def upload():
            with hangwatch.section("upload"):  # the outer limit still holds
                time.sleep(1000)

        for _ in range(7):
            hangwatch.step(samples=32)
        with hangwatch.section("checkpoint", timeout="1s"):
            upload()
        """
    )
    incident = jobs.run(python_in("python3.8"), script).incident()
    assert blamed(incident)[1:] == ([0], {"upload"})
    assert (incident["culprits"][0]["phase"], incident["step"]) == ("upload", 7)


def test_a_section_may_be_silent_for_longer_than_the_jobs_timeout(jobs):
    script = jobs.script(
        """
        import threading
        import hangwatch

        with hangwatch.section("checkpoint", timeout="20m"):
            threading.Event().wait(6)
        hangwatch.step()
        """
    )
    job = jobs.run(python_in("python3.8"), script, options=("--timeout", "4s"))
    assert job.assert_healthy()["steps"] == 1


def test_dropping_a_tensorflow_iterator_is_given_time_and_then_the_limit_holds_again(jobs):
    script = jobs.script(
        """
        import time
        import hangwatch
        import tensorflow as tf

        class Resource:
            def __del__(self):
                time.sleep(6)

        def upload():
            time.sleep(1000)

        batches = iter(tf.data.Dataset.range(3))
        batches.resource = Resource()
        with hangwatch.section("epoch", timeout="2s"):
            del batches
            upload()
        """
    )
    incident = jobs.run(python_in("tensorflow"), script).incident()
    assert blamed(incident)[1:] == ([0], {"upload"})
