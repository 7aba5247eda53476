"""Cluster API's MachineDeployments and MachineSets."""
