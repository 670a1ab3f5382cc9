"""What exact synthesis needs on arrays: integer programs, the LP over timed plans, and cheap timed trees."""
