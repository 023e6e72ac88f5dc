"""Whatever the probe replaces passes for the original."""

import json

import pytest

from tests.frameworks.running import assert_unharmed
from tests.harness import PATIENCE_S, PYTHONS, ROOT, python_in
from tests.trainers import cases

CALLABLES = ROOT / "tests/probe/programs/callables.py"
STANDARD = "asyncio threading concurrent.futures multiprocessing.pool multiprocessing.queues"
# What to import, and one thing that the probe is known to replace then.
ENVIRONMENTS = {
    "python3.8": (
        f"{STANDARD} mpi4py.MPI",
        "mpi4py.MPI:Comm.Barrier",
    ),
    **dict.fromkeys(PYTHONS[1:], (f"{STANDARD} mpi4py.MPI", "os._exit")),
    "torch": ("torch torch.distributed", "torch.nn.modules.module:Module.__call__"),
    "stack": (
        "lightning pytorch_lightning transformers.trainer deepspeed torch.distributed.checkpoint",
        "transformers.trainer:Trainer.evaluate",
    ),
    "stack jax": ("jax_of_one", "jaxlib._jax:PjitFunction.__call__"),
    "stack ray": ("ray", "ray._raylet:CoreWorker.set_get_async_callback"),
    "systems": (
        "vllm.v1.executor.multiproc_executor vllm.v1.engine.output_processor",
        "vllm.v1.engine.output_processor:OutputProcessor.process_outputs",
    ),
    "horovod": ("horovod.torch horovod.mxnet", "mxnet.gluon.block:Block.__call__"),
    "tensorflow": ("keras horovod.tensorflow", "tensorflow.python.eager.execute.execute"),
}


@pytest.mark.parametrize("environment", ENVIRONMENTS)
def test_all_that_differs_from_a_bare_interpreter_behaves_as_it_does_there(jobs, environment):
    modules, sample = ENVIRONMENTS[environment]
    command = python_in(environment.split()[0]), CALLABLES, *modules.split()
    env = {"PYTHONHASHSEED": "0"}  # TensorFlow leaves behind the variable of a loop over a set
    env |= cases.ENV
    both = jobs.bare(*command, env=env), jobs.run(*command, options=["--timeout", "1h"], env=env)

    def read(name):
        return [json.loads((job.folder / name).read_text()) for job in both]

    for job in both:
        job.await_output("listed")
    bare, watched = read("found.json")
    common = sorted(bare.keys() & watched.keys())
    changed = [path for path in common if bare[path] != watched[path]]
    assert sample in changed
    for job in both:
        job.process.communicate(json.dumps([changed, common]).encode() + b"\n", PATIENCE_S)
        assert job.wait() == 0, job.stderr
    bare, watched = read("described.json")
    differences = [
        f"{path}: {question}: {answer:.300} became {watched[path][question]!s:.300}"
        for path in changed
        for question, answer in bare[path].items()
        if answer not in (None, watched[path][question])  # None: it fails without the probe too
    ]
    assert not differences, "\n".join(differences)


def test_a_model_can_be_pickled_and_scripted(jobs):
    source = """
        import cloudpickle, copy, pickle, torch
        model = torch.nn.Linear(2, 3)
        pickled = [lambda x, m=m: m.loads(m.dumps(x)) for m in (pickle, cloudpickle)]
        for clone in (copy.deepcopy, *pickled):
            print("result", clone(model.__call__)(torch.ones(2)).shape)

        @torch.jit.script
        def differentiate(x):
            torch.autograd.backward((x * x).sum())
            return x.grad
        print("result", differentiate(torch.ones(2, requires_grad=True)))
    """
    assert_unharmed(jobs, python_in("torch"), jobs.script(source))


@pytest.mark.parametrize("environment", PYTHONS)
def test_the_spec_of_an_adapted_module_is_like_any_other(jobs, environment):
    source = """
        import copy, importlib.machinery, importlib.util, pickle, sys
        import mpi4py
        mpi4py.rc.initialize = False
        spec = importlib.util.find_spec("mpi4py.MPI")
        for clone in (copy.copy(spec), copy.deepcopy(spec), pickle.loads(pickle.dumps(spec))):
            print("result", clone == spec, spec == clone, hash(clone.loader) == hash(spec.loader))
        print("result", isinstance(spec.loader, importlib.machinery.ExtensionFileLoader))
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        print("result", type(module.__loader__), type(module.__spec__.loader))
    """
    assert_unharmed(jobs, python_in(environment), jobs.script(source))
