"""torchvision's grids of images. Nothing here opens or decodes a file."""

from __future__ import annotations

import io
from typing import TYPE_CHECKING, Any

from ..rules import Refused, Table, call

if TYPE_CHECKING:
    from ..session import Session

_GRID = "tensor nrow padding normalize value_range scale_each pad_value"


def _grid(session: Session, *call: Any) -> Any:
    from .torch.guard import guarded

    return guarded(session, *call)


def _encode(session: Session, function: Any, _: None, arguments: Any, options: Any) -> bytes:
    images, format = arguments
    if format not in ("bmp", "jpeg", "png"):
        raise Refused("the sandbox saves an image only as one of bmp, jpeg, png")
    file = io.BytesIO()
    _grid(session, function, None, (images, file, format), options)
    return file.getvalue()


TABLE = Table(
    names=[
        call("torchvision.utils", "make_grid", "compute", keywords=_GRID, through=_grid),
        call("torchvision.utils", "save_image", "compute", keywords=_GRID, through=_encode),
    ]
)
