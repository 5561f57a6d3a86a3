"""What survives a restart: the spool of received files, and the database."""
