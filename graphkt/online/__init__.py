"""Online inference: learners, their states, and the validation of incoming answers."""
