"""What people and programs do to routines, budgets and memory."""
