"""Starts and ends reservations when their time comes, and runs a worker for each host."""
