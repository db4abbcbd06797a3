"""People and time: reservations, the scheduler, pages and the API."""
