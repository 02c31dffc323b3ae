"""Which weights this worker serves, for the keys of the KV that it computes with them."""

weights: str | None = None  # None: the files of vLLM's own model
