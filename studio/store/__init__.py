"""The database, its migrations, and the files in the data folder."""
