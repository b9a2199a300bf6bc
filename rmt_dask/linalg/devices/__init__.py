"""Arrays on a GPU, or on any other device that a library of the array API standard reaches.

The mathematics is written once, with NumPy's own functions. A ``DeviceArray`` takes those over
through NumPy's protocols for other arrays, and carries them out in the device's namespace. So an
operation runs where its large operand is, and NumPy's arrays never pass through this folder.

Code that may meet such an array keeps to four rules:

- It makes a new array with ``like=``, or with a function such as ``np.zeros_like``.
- It calls ``arrays.host`` on what must come back. Any other conversion raises ``TypeError``. A
  reduction to one number comes back by itself.
- It calls ``arrays.beside`` on a NumPy operand that is used often, or that would be made large on
  the host. Any other NumPy operand is copied over at each use.
- It indexes by forward slices, and by at most one array. ``functions.py`` lists its functions.
"""
