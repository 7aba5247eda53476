"""Pod affinity and topology spread."""
