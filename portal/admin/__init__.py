"""Django's admin, with every write sent through an action. Importing a module registers its pages."""

from portal.admin import hardware, maintenance, people, records, reservations, rules

__all__ = ["hardware", "maintenance", "people", "records", "reservations", "rules"]
