"""Refusing, before any work, data that a baseline cannot finish."""

import psutil

MOST_PRODUCTS = 1e14
"""The multiplications that one fit on the host may need: hours on one core."""


def refusal(needed_bytes: float, products: float = 0, room: float | None = None) -> str | None:
    """Why a fit of this cost is refused, or None. `room` is the memory to fit in, by default the host's free part."""
    room = psutil.virtual_memory().available if room is None else room
    if needed_bytes > room:
        cause = f"needs about {needed_bytes / 1e9:,.1f} GB of memory, and there are {room / 1e9:,.1f}"
    elif products > MOST_PRODUCTS:
        cause = f"needs about {products:.0e} multiplications, and its limit is {MOST_PRODUCTS:.0e}"
    else:
        return None
    return f"On this data the method {cause}. Use fewer rows, features or labels, or the method auto."
