from tests.harness import blamed, mpirun


def test_a_seam_that_has_moved_gives_one_warning_and_the_hang_is_still_found(jobs):
    # As a later Horovod might be: the class is there, but its methods have other names.
    common = jobs.folder / "horovod" / "common"
    common.mkdir(parents=True)
    (common.parent / "__init__.py").write_text("__version__ = '9.0'")
    (common / "basics.py").write_text(
        "class HorovodBasics:\n    def init(self):\n        return 42"
    )
    script = jobs.script(
        """
        import threading
        from horovod.common.basics import HorovodBasics

        def load():
            threading.Event().wait()

        assert HorovodBasics().init() == 42 and not hasattr(HorovodBasics.init, "__wrapped__")
        load()
        """
    )
    job = jobs.run(*mpirun(2), script)
    assert blamed(job.incident()) == ("rank-blocked", [0, 1], {"load"})
    assert job.announced().count("cannot follow horovod 9.0") == 1
