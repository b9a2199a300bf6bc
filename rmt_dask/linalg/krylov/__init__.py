"""Block Lanczos solves with matrices that are known only by their products."""
