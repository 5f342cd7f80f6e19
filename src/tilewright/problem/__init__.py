"""Problems, cases, types and errors."""
