"""A backup is a zip file around a SQLite database, whichever database the lab runs on.

So an older one is brought up to date by the same migrations as a lab is, and restoring one is also how a lab moves.
"""
