"""Problems, language packs and corpora. Imports no torch."""
