"""Problems, language packs, corpora and the hub. Nothing here imports torch."""
