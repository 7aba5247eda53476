"""Moves pods off nodes whatever the threshold says, and swaps nodes for cheaper ones."""
