"""Private: matrices that exist only as blocks on Dask workers, and the solvers over them."""
