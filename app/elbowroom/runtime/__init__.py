"""What the front ends call: the planner, the model pool and the scheduler."""
