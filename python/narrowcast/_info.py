"""Facts about this machine."""

from typing import Any

from . import _native


def info() -> dict[str, Any]:
    """Describe this machine as `narrowcast info --json` does.

    "isa" is the instruction set in use, "available" lists the ones that NARROWCAST_ISA may name,
    "threads" is the default count, and "devices" lists the GPUs that narrowcast can use.

    Raises:
        ValueError: NARROWCAST_ISA names an instruction set that this processor lacks, or
            NARROWCAST_THREADS is no number.

    Example:
        >>> "scalar" in nc.info()["available"]
        True
    """
    return _native.info()
