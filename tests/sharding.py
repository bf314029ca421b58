"""The command line under FSDP 2 on CPUs, where accelerate would pass over its plugin."""

from accelerate import DistributedType
from accelerate.state import AcceleratorState, PartialState

from wean.cli.app import main

_as_it_is = AcceleratorState.__init__


def _as_on_gpus(self, *args, fsdp_plugin=None, **kwargs):
    _as_it_is(self, *args, fsdp_plugin=fsdp_plugin, **kwargs)
    if fsdp_plugin is not None:
        self.fsdp_plugin = fsdp_plugin
        self.distributed_type = PartialState._shared_state["distributed_type"] = (
            DistributedType.FSDP
        )


if __name__ == "__main__":
    AcceleratorState.__init__ = _as_on_gpus
    main()
