"""One control step: predict the sets, propose a plan, certify it, or fall back."""
