"""Plumbing that everything else imports: errors, files, settings, hashes and tables."""
