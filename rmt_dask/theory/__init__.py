"""Each file here computes one section of docs/theory.md, and that section names the file."""
