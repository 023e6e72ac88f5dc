"""PyTorch: the phases of a step. Its communication is in distributed.py."""

from __future__ import annotations

from ... import membership, phases

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def install(torch: Any) -> None:
    membership.add_fact("torch", str(torch.__version__))
    membership.trains()
    # Global hooks would do without patching, but they break torch.compile's graphs.
    compiling = getattr(getattr(torch, "compiler", None), "is_dynamo_compiling", None)
    compiling = compiling or getattr(torch._utils, "is_compiling", phases.never)
    module, optimizer = torch.nn.Module, torch.optim.Optimizer
    loader, batches = torch.utils.data.DataLoader, torch.utils.data.dataloader._BaseDataLoaderIter
    hook_step = optimizer.profile_hook_step  # each optimizer class passes its `step` through this

    def profile_hook_step(func: Any) -> Any:
        return phases.in_phase(phases.OPTIMIZER, hook_step(func), compiling)

    module.__call__ = phases.module_call(module.__call__, compiling)
    optimizer.profile_hook_step = staticmethod(profile_hook_step)
    torch.autograd.backward = phases.in_phase(phases.BACKWARD, torch.autograd.backward, compiling)
    loader.__iter__ = phases.in_phase(phases.DATA, loader.__iter__, compiling)
    batches.__next__ = phases.in_phase(phases.DATA, batches.__next__, compiling)
