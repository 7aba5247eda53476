"""The simulated API server, scheduler, controllers and cloud."""
