"""Numerical solvers on arrays: EM, the Rasch model, Newton's method, Gibbs sampling and trees."""
