"""Why a pod does not get its devices."""
