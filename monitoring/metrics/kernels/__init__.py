"""Numba kernels. They validate nothing, and are imported lazily: numba loads slowly.

Cases must be sorted by group and then by risk; group g is `starts[g]:starts[g + 1]`.

No kernel calls into another file, because numba's cache would not detect a change to that file.
"""

from numba import njit

# Reassociation lets sums vectorise. NaN semantics are kept, and 0 / 0 gives NaN. Forced inlining
# makes freshly compiled and cached kernels sum in the same order.
compile_kernel = njit(
    cache=True,
    nogil=True,
    forceinline=True,
    error_model="numpy",
    fastmath={"reassoc", "contract", "nsz"},
)
