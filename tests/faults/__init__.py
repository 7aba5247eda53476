"""The fault simulation: the real loop against a fake cluster and cloud, on a clock that the test moves.

Only `replica` imports the product. The fakes and the oracle share no code with it.
"""
