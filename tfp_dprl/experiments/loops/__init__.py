"""An agent, an environment and the loop between them."""
