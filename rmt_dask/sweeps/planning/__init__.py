"""From a specification to jobs, without a cluster and without a write."""
