"""From jobs to results: in a store, in memory, in the background or as a lazy dataset."""
