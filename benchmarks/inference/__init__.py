"""Networks, mixtures and the sampler, on data that are given."""
