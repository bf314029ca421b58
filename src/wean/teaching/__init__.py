"""`teach`: one pipeline from sources to an examined model. Start at `pipeline.py`."""
