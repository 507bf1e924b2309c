"""What tells one fit from another.

It starts from the live objects of a fit, takes all that they hold, and lists only the exceptions.
The result is the same in every process that runs the same script.
"""
