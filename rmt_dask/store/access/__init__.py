"""Private: reaching a store's files, and the right to change them. It knows no arrays."""
