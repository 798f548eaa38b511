"""The parts that only SMC-DQN uses. They depend on the kind of observation."""
