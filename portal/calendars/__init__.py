"""The timeline as calendars: the lab's on its page, and each person's as a feed."""
