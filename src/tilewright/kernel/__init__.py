"""What back ends, search and the library share."""
