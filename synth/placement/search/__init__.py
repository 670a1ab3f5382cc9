"""The search for a placement: candidates, their quick estimates, their schedules, and the bound."""
