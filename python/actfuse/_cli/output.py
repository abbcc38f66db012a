"""Printing in an encoding that lacks the reports' symbols, as a pipe's or a file's does on Windows."""

import codecs
import io
import sys

_STAND_INS = str.maketrans({"µ": "u", "÷": "/", "′": "'", "″": "''"})


def use_stand_ins() -> None:
    """From now on, write in ASCII whatever standard output cannot encode."""
    codecs.register_error("actfuse.stand_in", _stand_in)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="actfuse.stand_in")


def _stand_in(error: UnicodeError) -> tuple[bytes, int]:
    assert isinstance(error, UnicodeEncodeError)
    return error.object[error.start : error.end].translate(_STAND_INS).encode("ascii", "backslashreplace"), error.end
