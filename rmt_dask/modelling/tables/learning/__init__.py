"""Training on some rows of a table. All that sees a target is here, so folds repeat it all."""
