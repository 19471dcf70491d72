"""One module for each outside trainer. Each imports its trainer, so none is imported here."""
