"""Pods that a gate or a queue holds back. More nodes would not help them."""
