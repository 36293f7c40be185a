"""From readings and the actions under way, to the state in which the next action takes effect."""
