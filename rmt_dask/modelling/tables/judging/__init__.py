"""How a model does on rows that it has not seen, and what follows from that."""
