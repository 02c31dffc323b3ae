"""PyTorch on tensorfs: weight sync, and a store for torch.distributed.

Importing this also teaches init_process_group() the URL tensorfs:///MOUNT/STEP.
"""

from tensorfs._aio import threaded
from tensorfs.torch._reading import (
    StateDict,
    StateIterator,
    get_state_dict,
    iter_state_dict,
    view_state_dict,
)
from tensorfs.torch._sharing import StateShare, ashare_state_dict, share_state_dict
from tensorfs.torch._store import Store
from tensorfs.torch._writing import put_state_dict

aget_state_dict = threaded(get_state_dict)
aput_state_dict = threaded(put_state_dict)
aview_state_dict = threaded(view_state_dict)

__all__ = [
    "StateDict",
    "StateIterator",
    "StateShare",
    "Store",
    "aget_state_dict",
    "aput_state_dict",
    "ashare_state_dict",
    "aview_state_dict",
    "get_state_dict",
    "iter_state_dict",
    "put_state_dict",
    "share_state_dict",
    "view_state_dict",
]
