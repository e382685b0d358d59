"""Problems for the number encodings and the calculator."""
