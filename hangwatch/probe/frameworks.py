"""The table of what is known of each framework. The probe, agent and diagnosis all read it.

A framework's name is that of its package. Each column holds words, which are taken literally
unless they are called patterns. A path is any part of a frame's file name.
"""

from __future__ import annotations


class Framework:
    def __init__(self, adapters: dict[str, str] | None = None, **columns: tuple[str, ...]) -> None:
        # For each of its modules, the probe's module that adapts it.
        self.adapters = adapters or {}
        self.columns = columns


COLUMNS = {
    "launchers": "programs and modules that start ranks, and are none themselves",
    "servers": "names of the compiled programs that it starts beside a rank",
    "daemons": "paths or titles of its programs that are no ranks, unless its adapter says so",
    "titles": "parts of the names that those give themselves",
    "libraries": "the beginnings of its shared libraries' names",
    "calls_mpi": "files of shared libraries whose MPI calls an adapter records, or nothing should",
    "service_threads": "modules or functions whose threads never communicate or work for the job",
    "on_demand": "those of them whose threads wake only when the job gives them something",
    "displays": "those of them whose threads only draw, so that nothing ever waits for one",
    "group_threads": "the beginnings of the kernel's names for a process group's threads",
    "group_workers": "the same, for those of them that carry out its operations",
    "service_names": "the same, for its other native threads that never work for the job",
    "service_libraries": "the beginnings of the names of shared libraries that have only such",
    "drivers": "the same, for a GPU's driver, in which any wait may end when a kernel does",
    "timer_libraries": "the same, for those whose timed waits on a lock only check, tune or log",
    "runtimes": "the same, for those whose threads only answer the job's calls, or call it back",
    "runtime_waits": "paths in which a thread may wait, in Python, for what those threads bring",
    "device_threads": "the same, for the threads that run a GPU's part of the backward pass",
    "signals": "the signals that its service libraries handle for themselves",
    "spinners": "paths of shared libraries with a thread that uses CPU even on a stuck rank",
    "standard_layers": "modules whose layers say less than the user's class around them",
    "communication": "paths in which a thread waits for other ranks",
    "backward": "paths in which a thread on a lock waits for its gradients' all-reduces",
    "native_waits": "patterns of C and C++ functions that wait for other ranks or a device",
    "data": "paths in which a thread loads data",
    "loaders": "paths in which a thread waits for a loader's workers",
    "savers": "paths in which a thread or process writes a checkpoint for the job",
    "metrics": "paths in which a thread reduces a value that is logged with sync_dist",
    "fetches": "functions in which a loader's worker makes a batch",
    "prefetches": "functions in which a loader's thread asks for one",
    "generators": "functions in which an engine runs the user's source of data",
    "engine": "paths in which a thread waits for an engine, which may call the user's code",
    "errors": "patterns of an exception's text that show it to be about communication",
    "error_words": "names that do so too, unless they are part of a user's name for something",
    "records_nccl": "its name among a rank's facts, if its adapter records its NCCL operations",
    "rendezvous": "its operation in which ranks first look for each other, at an address",
    "peer_gone": "patterns of how it says that another rank has gone",
}

_LOGGERS = ("debugpy", "mlflow", "sentry_sdk", "tensorboard", "tensorboardX", "wandb")
_LIGHTNING = "adapters.trainers.lightning"
_RAY_TRAIN = "ray.train.v2._internal.execution"
# Modules through which ranks communicate unseen.
_UNFOLLOWED = (
    "cupyx.distributed", "mindspore.communication", "oneflow", "paddle.distributed", "torch_xla",
)  # fmt: skip

FRAMEWORKS = {
    "mpi4py": Framework(
        {"mpi4py.MPI": "adapters.mpi4py"},
        servers=("orted", "prted", "prte", "hydra_pmi_proxy"),
        libraries=("libmpi.", "libmpi_", "libmpich.", "libmpich_"),
        calls_mpi=("/mpi4py/MPI.",),
        service_libraries=("libmpi", "libopen-", "libpmix", "libucs", "libfabric", "libpsm"),
        signals=("SIGUSR1", "SIGHUP"),  # MPICH's, and that of UCX below any MPI
        communication=("/mpi4py/",),
        peer_gone=("MPI_ERR_PROC_",),
    ),
    "torch": Framework(
        {
            "torch": "adapters.torch",
            "torch._dynamo": "adapters.torch.dynamo",
            "torch.distributed.checkpoint": "adapters.trainers.checkpoints",
            "torch.distributed.distributed_c10d": "adapters.torch.distributed",
        },
        launchers=("torchrun", "torch.distributed.run", "torch.distributed.launch"),
        libraries=("libtorch", "libnccl", "librccl"),
        calls_mpi=("/libtorch.", "/libtorch_cpu.", "/libtorch_cuda", "/libtorch_hip."),
        service_threads=("torch._inductor.compile_worker", "torch.utils.data._utils.pin_memory"),
        group_threads=("pt_gloo", "gloo_", "pt_nccl"),
        group_workers=("pt_gloo_runloop",),
        timer_libraries=("libtorch_cuda", "libtorch_hip"),  # ProcessGroupNCCL2's nameless watchdog
        device_threads=("pt_autograd_",),
        service_names=("pt_tcpstore", "jemalloc"),
        standard_layers=("torch.nn.modules.",),
        communication=("/torch/distributed/", "/torch/nn/parallel/"),
        backward=("/torch/autograd/",),
        native_waits=(
            r"(?:c10d|gloo)::.*(?:[wW]ait|synchronize)",
            r"^(?:cu|hip|hip::hip)\w+Synchronize",
            "hsa_signal_wait_",
        ),
        data=("/torch/utils/data/",),
        loaders=("/torch/utils/data/dataloader.py",),
        savers=("/torch/distributed/checkpoint/", "/torch/serialization.py"),
        fetches=("fetch",),
        records_nccl=("torch",),
        rendezvous=("init_process_group",),
        errors=(r"(?:gloo|c10d|nccl)[\w/]*\.(?:cc|cpp|h|hpp):\d", r"Dist\w+Error"),
        error_words=("gloo", "nccl", "c10d"),
        peer_gone=(
            "connection (reset|closed) by (remote )?peer",
            "broken ?pipe",
            "remote process exited",
            "ncclRemoteError",
            "failed to recv, got 0 bytes",
        ),
    ),
    "horovod": Framework(
        {
            "horovod.common.basics": "adapters.horovod",
            "horovod.mxnet.mpi_ops": "adapters.horovod.mxnet",
            "horovod.tensorflow.mpi_ops": "adapters.horovod.tensorflow",
            "horovod.torch.mpi_ops": "adapters.horovod.torch",
        },
        launchers=("horovodrun", "horovod.runner.task_fn"),
        calls_mpi=("/mpi_lib.", "/mpi_lib_v2."),
        spinners=("horovod",),
        communication=tuple(  # a conda environment is often named horovod too
            f"/horovod/{part}/"
            for part in ("common", "torch", "tensorflow", "mxnet", "keras", "_keras", "runner")
        ),
        native_waits=("horovod::.*(?:[wW]ait|synchronize)",),
        error_words=("horovod",),
        records_nccl=("horovod",),
        peer_gone=("Horovod has been shut down",),
    ),
    "mxnet": Framework(
        {"mxnet": "adapters.mxnet"},
        libraries=("libmxnet",),
        standard_layers=("mxnet.gluon.nn.",),
        loaders=("/gluon/data/dataloader.py", "/mxnet/io/io.py"),
        fetches=("_worker_fn",),
        prefetches=("prefetch_func",),
        engine=("-packages/mxnet/",),
    ),
    "tensorflow": Framework(
        {"tensorflow": "adapters.tensorflow"},
        libraries=("libtensorflow",),
        timer_libraries=("libtensorflow",),
        generators=("generator_py_func",),
        engine=("-packages/tensorflow/",),
        peer_gone=("Socket closed",),
    ),
    "keras": Framework(
        {"keras": "adapters.tensorflow.keras"}, prefetches=("get_index", "next_sample")
    ),
    "jpype": Framework({"jpype": "process.faults"}),
    "jnius": Framework({"jnius": "process.faults"}),
    "hangwatch": Framework(launchers=("hangwatch",)),
    "_hangwatch_probe": Framework(service_threads=("_hangwatch_probe",)),
    "multiprocessing": Framework(
        {"multiprocessing.pool": "process.pools", "multiprocessing.queues": "process.queues"},
        service_threads=("multiprocessing.queues", "multiprocessing.resource_sharer"),
        on_demand=("multiprocessing.queues",),
    ),
    "tqdm": Framework(service_threads=("tqdm",), displays=("tqdm",)),
    "logging": Framework(service_threads=("logging",), on_demand=("logging",)),
    **{name: Framework(service_threads=(name,)) for name in _LOGGERS},
    "cuda": Framework(
        service_names=("cuda", "NCCL"),
        service_libraries=("libcuda.", "libnccl", "libibverbs"),
        drivers=("libcuda.",),
    ),
    # RCCL names its threads as NCCL does. HIP and HSA name none.
    "rocm": Framework(
        service_libraries=("librccl", "libamdhip64", "libhsa-runtime"),
        drivers=("libamdhip64", "libhsa-runtime"),
    ),
    "xpu": Framework(drivers=("libze_",)),
    "lightning": Framework(
        dict.fromkeys(("lightning.pytorch", "lightning.fabric"), _LIGHTNING),
        savers=("/plugins/io/",),
        metrics=("/logger_connector/result.py",),
    ),
    "orbax": Framework(savers=("/orbax/checkpoint/",)),
    "pytorch_lightning": Framework({"pytorch_lightning": _LIGHTNING}),
    "lightning_fabric": Framework({"lightning_fabric": _LIGHTNING}),
    "transformers": Framework({"transformers.trainer": "adapters.trainers.transformers"}),
    "accelerate": Framework(
        {"accelerate.accelerator": "adapters.trainers.accelerate"}, launchers=("accelerate",)
    ),
    "deepspeed": Framework(
        {
            "deepspeed": "adapters.trainers.deepspeed",
            "deepspeed.launcher.multinode_runner": "adapters.trainers.pdsh",
        },
        launchers=("deepspeed", "ds", "deepspeed.launcher.launch", "deepspeed.launcher.runner"),
    ),
    "jax": Framework(
        {"jax": "adapters.jax"},
        libraries=("jaxlib/",),
        runtimes=("libjax_common", "xla_cuda_plugin", "xla_rocm_plugin"),
        communication=("/jax/_src/distributed.py", "/jax/experimental/multihost_utils.py"),
        errors=("Coordination ?Service",),
        peer_gone=("another task (died|failed)", "Shutdown barrier .*failed"),
        rendezvous=("jax.distributed.initialize",),
    ),
    "ray": Framework(
        {
            "ray._raylet": "adapters.ray.core",
            "ray._private.worker": "adapters.ray.session",
            "ray.util.placement_group": "adapters.ray.kills",
            "ray.train.v2.api.data_parallel_trainer": "adapters.ray.driver",
            f"{_RAY_TRAIN}.collective_impl": "adapters.ray.worker",
            f"{_RAY_TRAIN}.context": "adapters.ray.worker",
            f"{_RAY_TRAIN}.worker_group.thread_runner": "adapters.ray.worker",
        },
        launchers=("ray",),
        daemons=(
            "-packages/ray/",
            "ray.util.client.server",
            "ray::DashboardAgent",
            "ray::RuntimeEnvAgent",
            "ray-dashboard-",
        ),
        titles=("ray::",),
        service_threads=(
            "ray._private.gc_collect_manager",
            f"{_RAY_TRAIN}.worker_group.thread_runner",
        ),
        runtimes=("_raylet.",),
        runtime_waits=("-packages/ray/", "/python/ray/"),
    ),
    "vllm": Framework(
        {
            "vllm.distributed.device_communicators.shm_broadcast": "adapters.vllm",
            "vllm.distributed.utils": "adapters.torch.stateless",
            "vllm.v1.engine.output_processor": "adapters.vllm",
            "vllm.v1.executor.multiproc_executor": "adapters.vllm",
        },
        service_threads=(
            "vllm.usage",
            "vllm.v1.executor.multiproc_executor.WorkerProc.monitor_death_pipe",
        ),
    ),
    "zmq": Framework(
        service_threads=("zmq.utils.garbage",), runtimes=("libzmq",), runtime_waits=("/zmq/",)
    ),
    **{name.partition(".")[0]: Framework({name: "adapters.unfollowed"}) for name in _UNFOLLOWED},
}


def known(column: str) -> tuple[str, ...]:
    """Returns the words of all frameworks in one of the COLUMNS."""
    if column not in COLUMNS:
        raise KeyError(column)
    return tuple(word for each in FRAMEWORKS.values() for word in each.columns.get(column, ()))


def is_in(file: str, paths: tuple[str, ...]) -> bool:
    return any(path in file for path in paths)
