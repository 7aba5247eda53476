"""Why a pod waits and why a node stays, in words, with the fix."""
