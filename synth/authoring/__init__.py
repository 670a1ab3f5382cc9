"""The user's own schedules: `builder` writes one, `pricing` judges it anywhere, and `listing` shows it."""
