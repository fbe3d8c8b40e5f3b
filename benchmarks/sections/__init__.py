"""One module a section, each with a `run(folder)`."""
