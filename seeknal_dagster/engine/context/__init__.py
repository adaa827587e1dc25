"""The types that runners and the engine share: requests, contexts, results and fingerprints."""
