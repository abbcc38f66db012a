"""What a block of rows keeps between its tiles and stages, on the stack. Places are counted in 64-bit words.

After a few notes, each part of each reduction's running value has a plane, with one entry a row.
"""

MAX_BLOCK = 1024
"""The most rows in a block."""
OVERHANG = 16
"""A vector of a plane may reach this far past the last row."""
PLANE = MAX_BLOCK + OVERHANG
MAX_PLANES = 8

DOUBTED = 0
"""Whether the stage's `doubt` held for a row."""
ASIDE, ASIDE_PITCH = 1, 2
"""Where in the block's room the next tile's values wait for later stages, and the bytes between its rows."""
TEAM = 3
"""The address of the team that shares the block's parts, or 0."""
FIRST_PLANE = 8
SMALL_ROOM, SMALL_ROOM_BYTES = FIRST_PLANE + MAX_PLANES * PLANE, 33 << 10
"""Enough for one line of the widest tile in float32. The documented size of a thread's stack limits it."""
STATE_WORDS = SMALL_ROOM + SMALL_ROOM_BYTES // 8
