"""The multiples to which attention pads its query rows and keys.

A kernel's rounding depends on its tensor shapes, and int8 quantization amplifies the differences.
Padding avoids the remainder loops, whose use would depend on the other sequences in the batch.
"""

ROW_MULTIPLE = 4
KEY_MULTIPLE = 16


def round_up(size: int, multiple: int) -> int:
    return size + -size % multiple
