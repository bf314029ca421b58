"""Running a model for text or for likelihoods, in this process or at a server."""
