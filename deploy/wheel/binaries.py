"""Makes a 64-bit ELF file of the toolchain's fit to live in any process, on any machine."""

import os
import re
import struct
from pathlib import Path

DYNAMIC_SYMBOLS, SYMBOL_BYTES = 11, 24
WEAK, UNIQUE = 2, 10


def without_unique_symbols(content: bytes) -> bytes:
    """The loader shares those even among libraries that otherwise never meet. Two copies of
    libstdc++ would then number their locales' facets together, and each call the wrong ones.
    """
    changed = bytearray(content)
    table, size, count = struct.unpack_from("<40xQ10xHH", content)
    for header in range(table, table + size * count, size):
        kind, start, length = struct.unpack_from("<4xI16xQQ", content, header)
        if kind != DYNAMIC_SYMBOLS:
            continue
        for info in range(start + 4, start + length, SYMBOL_BYTES):
            if changed[info] >> 4 == UNIQUE:
                changed[info] = WEAK << 4 | changed[info] & 15
    return bytes(changed)


def detached(content: bytes, toolchain: Path) -> bytes:
    """A binary without what ties it to the toolchain. Nothing in it moves."""
    # Libraries look for settings and plug-ins where they were installed. On a user's machine,
    # anyone might make that folder.
    prefix = os.fsencode(toolchain)
    content = content.replace(prefix, b"/dev/null".ljust(len(prefix), b"/"))
    # These symbol versions are newer than manylinux_2_34's, and come from the libstdc++ that is
    # carried. Under their own names, auditwheel would take them for demands on the system.
    content = re.sub(rb"GLIB(CXX_3\.4\.3\d\0)|CXXA(BI_1\.3\.1[4-9]\0)", rb"OURS\1\2", content)
    return without_unique_symbols(content)
