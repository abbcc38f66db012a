"""What a block of rows keeps between its tiles and stages, on the stack. Places are counted in 64-bit words.

It begins with two planes for each reduction, with one entry a row: the value, and a float64 sum's rounding error.
"""

MAX_BLOCK = 1024
"""The most rows in a block."""
OVERHANG = 16
"""A vector of a plane may reach this far past the last row."""
PLANE = MAX_BLOCK + OVERHANG
MAX_REDUCTIONS = 5

DOUBTED = 2 * MAX_REDUCTIONS * PLANE
"""Whether the stage's `doubt` held for a row."""
ASIDE, ASIDE_PITCH = DOUBTED + 1, DOUBTED + 2
"""Where in the block's room the next tile's values wait for later stages, and the bytes between its rows."""
SMALL_ROOM, SMALL_ROOM_BYTES = DOUBTED + 8, 33 << 10
"""Enough for one line of the widest tile in float32. The documented size of a thread's stack limits it."""
STATE_WORDS = SMALL_ROOM + SMALL_ROOM_BYTES // 8
