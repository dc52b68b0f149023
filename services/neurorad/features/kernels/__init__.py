"""The compiled code.

Texture kernels see a region as three flat arrays, and so know nothing of slices or volumes:

- `grid`: grey levels from 1 inside the region and 0 elsewhere, with a border of 0 all round;
- `positions`: the region's indices into `grid`, ascending. They are unsigned, which spares numba's test for
  a negative index; `grid[step:][position]` reads a neighbour and keeps them so;
- `steps`: the positive index differences to neighbours, one for each direction (4 in a plane, 13 in space).

A kernel writes its family into `out` in the order of `features.names`, with NaN or an infinity for what is
undefined. Kernels use nothing of ours from outside this folder, since the cache is keyed on it alone.
They keep to scalar loops: numba takes seconds to compile each array expression or sort.
"""
