"""Block Lanczos, on matrices that are known only by their products."""
