"""Where samples come from: a generator, arrays, or the files of a public data set."""
