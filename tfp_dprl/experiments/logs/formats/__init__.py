"""A reader for each format of log. It lists the columns and fills the fields asked for."""
