"""The store of trials and winners."""
