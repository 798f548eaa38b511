"""Other libraries' agents. They run in an environment of their own."""
